from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from support import FIVE
from thinwood import analysis
from thinwood._utils.errors import InputError

VOTES, Y = FIVE.labels, FIVE.y
NAMES = np.array(["no", "yes"])
ON_VOTES = {
    "walsh_coefficients": analysis.walsh_coefficients,
    "walsh_spectrum": analysis.walsh_spectrum,
    "pair_counts": analysis.pair_counts,
    "added_error_difference": analysis.added_error_difference,
    "diversity_contribution": analysis.diversity_contribution,
    "vote_cases": analysis.vote_cases,
    "bias_variance": lambda predictions, y: analysis.bias_variance(predictions, y, y),
} | {
    measure: partial(analysis.diversity, measure=measure)
    for measure in ("correlation", "vote_correlation", "disagreement", "kappa", "q")
}
FORMS = {
    "text": (NAMES[VOTES].tolist(), NAMES[Y].tolist()),
    "data frame": (pd.DataFrame(NAMES[VOTES]), pd.Series(NAMES[Y], dtype="category")),
    "booleans": (VOTES == 1, Y),
    "renamed": (-VOTES, -Y),
    "fractional labels": (VOTES + 0.5, Y + 0.5),
    "probabilities": (0.2 + 0.6 * VOTES, NAMES[Y]),
    "nullable probabilities": (pd.DataFrame(0.9 * VOTES).astype("Float64"), Y),
    "certain probabilities": (1.0 * VOTES, Y + 1),
    "probabilities by class": (0.1 + 0.8 * np.eye(2)[VOTES], Y),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_predictions_gives_the_same(form):
    for name, function in ON_VOTES.items():
        np.testing.assert_allclose(function(*FORMS[form]), function(VOTES, Y), err_msg=name)


@pytest.mark.parametrize("name", ON_VOTES)
@pytest.mark.parametrize("y_pred", [["a", "a"], ["a", "b"], ["b", "b"]])
def test_y_may_have_one_class(name, y_pred):
    result = ON_VOTES[name]([y_pred, y_pred[::-1]], ["a", "a"])
    np.testing.assert_equal(result, ON_VOTES[name](np.array([y_pred, y_pred[::-1]]) == "a", [1, 1]))


@pytest.mark.parametrize(("negative", "s_0"), [(None, 2), ("b", 2), ("a", -2)])
def test_the_negative_class_may_be_one_that_never_occurs(negative, s_0):
    assert analysis.walsh_spectrum([["a"], ["a"]], ["a", "a"], negative).tolist() == [s_0, 2]


@pytest.mark.parametrize("labels", [["a", "b", "c"], [0.0, 1.0, 2.0], [0.5, 1.5, 2.5]])
def test_a_member_may_give_a_label_that_y_lacks(labels):
    a, b, c = labels
    assert analysis.diversity([[a, c], [b, b]], [a, b], "disagreement")[0, 1] == 0.5


X = np.arange(20.0)[:, None]
TWO = np.arange(20) % 2
BAD = [
    (analysis.walsh_spectrum, (np.tile(VOTES, 5), Y), "25 members.*24.*walsh_coefficients"),
    (analysis.pair_counts, ([[0, 2], [1, 1]], [0, 1]), "two classes.*0, 1, 2"),
    (analysis.pair_counts, (VOTES, Y, "no"), "negative_class.*'no'"),
    (analysis.pair_counts, (VOTES, Y, [0]), "single label"),
    (analysis.diversity, (VOTES, Y, "kapa"), "Did you mean 'kappa'"),
    (analysis.diversity, ([[0, 2], [1, 1]], [0, 1], "vote_correlation"), "two classes"),
    (analysis.vote_cases, (NAMES[VOTES], Y), "'no', 'yes'.*same labels"),
    (analysis.vote_cases, (VOTES + 5, Y), "5, 6.*same labels"),
    (analysis.vote_cases, (VOTES, Y[1:]), "7 values for 8 rows"),
    (analysis.vote_cases, (np.where(VOTES, np.nan, 0), Y), "missing"),
    (analysis.vote_cases, (VOTES - 0.3, Y), "between 0 and 1"),
    (analysis.vote_cases, ([[0.3], [0.6]], [1, 1]), "pass predicted labels"),
    (analysis.auc, (VOTES, np.ones(8, int)), "only the class 1"),
    (analysis.bias_variance, (VOTES, Y, NAMES[Y]), "bayes_labels holds"),
    (analysis.ensemble_added_error, (0.1, -0.5, 5), "between -0.25 and 1"),
    (analysis.ensemble_added_error, (0.1, np.nan, 5), "correlation is nan"),
    (analysis.ensemble_added_error, (0.1, np.eye(2), 2), r"shape \(2, 2\)"),
    (analysis.ensemble_added_error, (0.1, 0.5, 0), "n_members is 0"),
    (analysis.bayes_estimate, (NAMES[TWO, None], TWO), "X is not an array of numbers"),
    (analysis.bayes_estimate, (X + np.inf, TWO), "X holds inf"),
    (analysis.bayes_estimate, (sparse.csr_array(X), TWO), "toarray"),
    (analysis.bayes_estimate, (X[:9], TWO[:9]), "at least 10 rows"),
    (analysis.bayes_estimate, (X, X == 0), "two rows each"),
    (analysis.bayes_estimate, (X, TWO, 0), "repeats is 0"),
    (analysis.bayes_estimate, (X, TWO, 1, -1), "random_state is -1"),
    (analysis.bayes_estimate, (X, TWO, 1, 0, 0), "n_jobs is 0"),
    (analysis.mcnemar, (Y, NAMES[Y], Y), "second holds"),
    (analysis.mcnemar, ([], [], []), "y is empty"),
    (analysis.wilcoxon, ([1, 2], [1]), "2 errors and second has 1"),
    (analysis.wilcoxon, ([1, None], [1, 2]), r"nan at position \[1\]"),
    (analysis.friedman, ([[1, 2], [3, 4]],), "Use wilcoxon"),
    (analysis.friedman, ([1, 2, 3],), r"\(data sets, methods\)"),
]


@pytest.mark.parametrize(("function", "arguments", "message"), BAD, ids=[bad[2] for bad in BAD])
def test_bad_input_is_explained(function, arguments, message):
    with pytest.raises(InputError, match=message):
        function(*arguments)
