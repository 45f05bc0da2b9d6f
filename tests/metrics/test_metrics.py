"""Our metrics and their jackknife replicates, against scikit-learn's."""

from functools import partial

import numpy as np
import pytest
from sklearn import metrics

from thinwood._metrics.base import Targets
from thinwood._metrics.losses import TrainingLoss
from thinwood._metrics.registry import metrics_for


def on_labels(function, **options):
    return lambda y, p, **weights: function(y, p.argmax(axis=1), **options, **weights)


def on_values(function):
    return lambda y, p, **weights: function(y, p[:, 0], **weights)


def auc(y, p, sample_weight):
    classes = range(p.shape[1]) if p.shape[1] > 2 else [1]
    return np.mean(
        [metrics.roc_auc_score(y == c, p[:, c], sample_weight=sample_weight) for c in classes]
    )


def average_precision(y, p, sample_weight):
    return metrics.average_precision_score(y, p[:, 1], sample_weight=sample_weight)


def brier(y, p, sample_weight):
    squares = np.square(p - np.eye(p.shape[1])[y])
    return np.average(
        squares[:, 1] if p.shape[1] == 2 else squares.sum(axis=1), weights=sample_weight
    )


CLASSIFICATION = {
    "accuracy": on_labels(metrics.accuracy_score),
    "balanced_accuracy": on_labels(metrics.balanced_accuracy_score),
    "f1_macro": on_labels(metrics.f1_score, average="macro"),
    "roc_auc": auc,
    "neg_log_loss": metrics.log_loss,
    "brier": brier,
}
CASES = [
    *((name, width, oracle) for name, oracle in CLASSIFICATION.items() for width in (2, 4)),
    ("f1", 2, on_labels(metrics.f1_score)),
    ("recall", 2, on_labels(metrics.recall_score)),
    ("precision", 2, on_labels(metrics.precision_score)),
    ("average_precision", 2, average_precision),
    ("rmse", 1, on_values(metrics.root_mean_squared_error)),
    ("neg_mean_squared_error", 1, on_values(metrics.mean_squared_error)),
    ("mae", 1, on_values(metrics.mean_absolute_error)),
    ("r2", 1, on_values(metrics.r2_score)),
]


def random_predictions(width):
    """Make coarse probabilities, so that there are ties and zeros."""
    rng = np.random.default_rng(0)
    weight, bucket = rng.random(200), rng.integers(4, size=200)
    if width == 1:
        y = 1e7 + rng.normal(size=200)
        return None, Targets(y, weight, bucket, 4), y[:, None] + rng.normal(size=(2, 200, 1))
    y = rng.integers(width, size=200).astype(np.uint8)
    return (
        np.arange(width),
        Targets(y, weight, bucket, 4),
        rng.multinomial(4, [1 / width] * width, (2, 200)) / 4,
    )


@pytest.mark.parametrize(("name", "width", "oracle"), CASES)
def test_scores_and_replicates_added_over_blocks(name, width, oracle):
    classes, truth, predictions = random_predictions(width)
    metric = metrics_for(name, classes, truth.target, True)[0]
    first, second = (
        metric.tally(Targets(*(part[rows] for part in truth[:3]), 4), predictions[:, rows])
        for rows in (slice(70), slice(70, None))
    )
    expected = [
        [
            oracle(truth.target[rows], y_pred[rows], sample_weight=truth.weight[rows])
            for rows in (truth.bucket != b for b in range(-1, 4))
        ]
        for y_pred in predictions
    ]
    assert metric.replicates(first + second) == pytest.approx(np.array(expected))


@pytest.mark.parametrize(
    ("function", "width", "name", "sign"),
    [
        (metrics.accuracy_score, 4, "accuracy", 1),
        (lambda y, y_pred: np.mean(y == y_pred), 2, "accuracy", 1),
        (metrics.roc_auc_score, 2, "roc_auc", 1),
        (metrics.log_loss, 4, "log_loss", 1),
        (partial(metrics.f1_score, average="macro"), 4, "f1_macro", 1),
        (lambda y, p: np.mean((y - p) ** 2), 2, "brier", 1),
        (lambda y, p: -np.abs(y - p).mean(), 1, "mae", -1),
        (
            metrics.make_scorer(
                metrics.log_loss, response_method="predict_proba", greater_is_better=False
            ),
            2,
            "log_loss",
            -1,
        ),
        (lambda model, X, y: np.mean(model.predict(X) == y), 4, "accuracy", 1),
    ],
)
def test_a_callable_is_given_what_it_needs_and_read_the_right_way(function, width, name, sign):
    classes, truth, predictions = random_predictions(width)
    truth = truth._replace(weight=np.ones(200))
    custom, built_in = (
        metrics_for(asked, classes, truth.target, False)[0] for asked in (function, name)
    )
    assert custom.score(truth, predictions) == pytest.approx(
        sign * built_in.score(truth, predictions)
    )
    assert custom.higher_is_better == (built_in.higher_is_better == (sign == 1))


def test_any_scikit_learn_scorer_by_name_with_the_users_labels():
    _, truth, predictions = random_predictions(4)
    classes = np.array(list("abcd"))
    metric = metrics_for("matthews_corrcoef", classes, truth.target, True)[0]
    expected = metrics.matthews_corrcoef(
        truth.target, predictions[0].argmax(1), sample_weight=truth.weight
    )
    assert metric.score(truth, predictions)[0] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("metric", "width", "weighted", "message"),
    [
        ("acuracy", 2, False, "Did you mean 'accuracy'"),
        ("rmse", 2, False, "no metric for classification"),
        ("accuracy", 1, False, "no metric for regression"),
        ("f1", 4, False, "Use f1_macro"),
        (lambda y, p: 1.0, 2, False, "good and poor predictions alike"),
        (lambda y, p: np.mean(y == p), 2, True, "sample_weight"),
    ],
)
def test_mistakes(metric, width, weighted, message):
    classes, truth, _ = random_predictions(width)
    with pytest.raises(ValueError, match=message):
        metrics_for(metric, classes, truth.target, weighted)


def skewed():
    rng = np.random.default_rng(0)
    truth = Targets(rng.gamma(1, 3, 200), rng.random(200), rng.integers(4, size=200), 4)
    return truth, rng.gamma(2, 2, (2, 200, 1))


def expectile(y, p, sample_weight):
    return np.average(np.where(y > p, 0.8, 0.2) * (y - p) ** 2, weights=sample_weight)


def mape(y, p, sample_weight):
    return metrics.mean_absolute_error(y / y.clip(1), p / y.clip(1), sample_weight=sample_weight)


@pytest.mark.parametrize(
    ("name", "oracle"),
    [
        ("pinball@0.9", partial(metrics.mean_pinball_loss, alpha=0.9)),
        ("pinball", metrics.mean_pinball_loss),
        ("poisson", metrics.mean_poisson_deviance),
        ("gamma_deviance", metrics.mean_gamma_deviance),
        ("tweedie@1.3", partial(metrics.mean_tweedie_deviance, power=1.3)),
        ("rmsle", metrics.root_mean_squared_log_error),
        ("expectile@0.8", expectile),
        ("mape", mape),
    ],
)
def test_the_losses_that_regressors_are_trained_on(name, oracle):
    truth, predictions = skewed()
    truth.target[:20] *= name == "gamma_deviance"
    metric = metrics_for(name, None, truth.target, True)[0]
    expected = [
        oracle(truth.target, y_pred[:, 0], sample_weight=truth.weight) for y_pred in predictions
    ]
    assert metric.score(truth, predictions) == pytest.approx(expected)


def test_an_objective_leads_unless_a_metric_is_named_or_it_cannot_score_the_targets():
    def names(metric, target, objective):
        return [
            shown.name for shown in metrics_for(metric, None, target, False, objective=objective)
        ]

    target, upper = np.array([0.0, 2.0]), TrainingLoss("pinball", 0.9)
    assert names(None, target, upper) == ["pinball@0.9", "coverage", "rmse", "mae"]
    assert names("pinball", target, upper) == names(None, target, upper)
    assert names("mae", target, upper) == ["mae", "pinball@0.9", "coverage", "rmse"]
    assert names(None, target, TrainingLoss.tweedie(2)) == ["rmse", "mae"]
    with pytest.raises(ValueError, match="y goes down to 0"):
        names("gamma", target, upper)
    with pytest.raises(ValueError, match="between 0 and 1"):
        names("pinball@95", target, upper)


def test_coverage_is_lost_on_either_side_of_the_quantile():
    truth, predictions = skewed()
    coverage = metrics_for("pinball@0.9", None, truth.target, True)[1]
    expected = np.average(truth.target <= predictions[..., 0], axis=1, weights=truth.weight)
    assert coverage.score(truth, predictions) == pytest.approx(expected)
    assert coverage.loss(0.91, np.array([0.95, 0.9, 0.85])) == pytest.approx([0.04, -0.01, 0.04])
