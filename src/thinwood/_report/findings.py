"""The words for every `Finding`: a sentence, or a clause where it is a reason inside another."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from thinwood._utils.errors import Finding, ThinwoodError, listing, reason

BY_ITS_PROBABILITIES = ", going by the original's own probabilities"

_RECORD = "the trees' own record of their training data"
_STACK = "The stack's final estimator is fitted again"
_CALIBRATORS = "The calibrators are fitted again, to the original's answers on"
_DECLARE = "Set rows to 'unseen' if the model never saw them. Or pass unseen rows"
_NO_ESTIMATE = (
    "There is no estimate, because {why}. {needs}. {remedy} as validation=(X, y) (--validation on "
    "the command line), or set only"
)

WORDING = {
    # Why labels cannot judge a model, or would give another one.
    "calibrated": "its probabilities were calibrated",
    "custom_objective": "its objective is a custom one",
    "custom_raw_scores": "a custom objective gives only raw scores",
    "ranks_rows": "it ranks rows within queries",
    "has_threshold": "its threshold was set for its own probabilities",
    "resampled_rows": "it was fitted on resampled rows",
    "class_weights": "it was fitted with class weights",
    "predicts_log_odds": "its objective gives log-odds, and no classes",
    "finds_outliers": "an isolation forest learns from no labels",
    "predicts_raw_scores": "it predicts raw scores",
    "predicts_logarithms": "it predicts logarithms",
    "other_loss": "it minimises {loss}, and not squared error",
    "sampler": "{step} resampled its training rows",
    "step_saw_target": "its {step} was fitted on the target",
    # What a model's file has lost.
    "labels_lost": (
        "Caution: the file keeps the labels {labels} as {library} wrote them. Later versions "
        "predict their positions instead."
    ),
    "link_lost": (
        "Caution: the model predicts logarithms, and so does the result. {library} forgets the "
        "link of the loss {loss} when it loads from a blob or a stream, and keeps it when it loads "
        "from a path."
    ),
    # What a compressed forest has become.
    "became_booster": "The result is a HistGradientBoosting{kind} in place of the {model}.",
    "became_booster_by_default": (
        "The result is a HistGradientBoostingClassifier in place of the {model}. It takes no "
        "sparse rows: for those, set container to 'pipeline'."
    ),
    "became_poisson_booster": (
        "A {model} cannot keep a sum of trees positive, so the result is a "
        "HistGradientBoostingRegressor with a Poisson loss. skl2onnx would give its logarithm, so "
        "for ONNX use thinwood.to_onnx."
    ),
    "became_pipeline": (
        "The result is a scikit-learn Pipeline in place of the {model}, and is called in the same "
        "way. For SHAP, treelite or skl2onnx, set container to 'booster'."
    ),
    "trees_are_summed": (
        "Its trees are terms of one sum, so they cannot be pruned or read one by one."
    ),
    "became_network": (
        "The result is a scikit-learn Pipeline that ends in a network, whose layers have "
        "{n_inputs:,}, {first} and {second} units."
    ),
    "columns_unread": (
        "The student does not read the columns {columns}, which hold neither numbers nor "
        "categories that recur. If they matter, turn them into those first."
    ),
    # Why no network is tried.
    "no_network": "No network can take this model's place, as {why}. Set student to 'trees'.",
    "only_trees": "Only trees were tried, as {why}.",
    "other_student_failed": "The other kind of student was tried too: {error}.",
    "has_constraints": "it has monotone constraints, which a network would not keep",
    "threshold_on_scores": "its threshold is set on a decision function, which a network lacks",
    "no_positive_network": "its values must be positive, which needs scikit-learn 1.7 of a network",
    "holds_infinity": "the rows hold infinity, which a network does not take",
    # What is said of a teacher that is only asked.
    "follows_predict": (
        "The teacher's decisions do not follow from its probabilities, so the student learnt its "
        "decisions. To learn the probabilities, pass its predict_proba as the model."
    ),
    "rows_left_out": "To stay within max_queries, only {count:,} of the {prefix}rows were used.",
    # Why rows are training rows or unseen ones.
    "declared": "you said so",
    "just_fitted": "the model was just fitted on them",
    "out_of_fold": "select takes out-of-fold predictions",
    "claimed_but_out_of_order": "{claim}, but they are not those rows in their order",
    "no_labels_to_memorise": "an isolation forest has no labels to memorise",
    "step_saw_as_many": "its {step} was fitted on as many",
    "step_hides_rows": "its {step} hides whether they trained it",
    "match_record": f"they match {_RECORD}",
    "match_short": f"they match {_RECORD}, which is short",
    "match_but_miscounted": (
        f"they match {_RECORD}, but for a few that scikit-learn miscounts before 1.8 when there "
        "is NaN"
    ),
    "nearly_match_record": f"they nearly match {_RECORD}",
    "nearly_match_or_miscounted": (
        f"they nearly match {_RECORD}, unless scikit-learn miscounted them, as before 1.8 it does "
        "with NaN"
    ),
    "differ_from_record": f"they do not match {_RECORD}",
    "far_more": "they are far more than the training rows",
    "uneven_samples": "they are not the training set, but uneven samples hide any part of it",
    "targets_memorised": "the trees know their targets too well for new rows",
    "some_known": "the trees know some of them as they know their training rows",
    "may_be_a_part": (
        "they are not the training set, but the trees cannot tell if they are part of it"
    ),
    "no_record": "the trees keep no trace of their training rows",
    "keeps_no_record": "a model keeps no record of its training rows",
    "stale_record": "its trees cannot tell them from others",
    "trees_tell_no_more": (
        "they do not look like the full training set, and the trees can tell no more"
    ),
    "best_on_samples": "each member does best on the rows of its own sample",
    "fitted_on": "the model was fitted on {n_training:,}",
    "fitted_on_as_many": "the model was fitted on just as many",
    "not_the_full_set": "nothing in the model shows that they trained it",
    "unseen_disproved": (
        "rows is set to 'unseen', but these are {rows}: {why}. Pass other rows, or leave rows at "
        "'auto'."
    ),
    "are_training": "the training rows",
    "are_partly_training": "partly training rows",
    # What makes rows near copies. Each follows "many rows".
    "oversampled": "were added until the classes were equal, as SMOTE adds them",
    "overlapping_windows": "are overlapping windows of one signal",
    "interpolated": "lie on straight lines between other rows, as those that SMOTE makes do",
    "noisy_copies": "are other rows with a little noise added",
    "validation_without_groups": (
        "The validation rows have no groups, so their interval treats them as unrelated."
    ),
    # What a column of saved predictions is, if it was made from the target.
    "copy_of_target": "a copy of the target",
    "error_of_column": "the {error} of {column!r}",
    "error_of_some_model": "the error of some model",
    # What became of the labels, the validation rows and the columns.
    "labels_unused": "The {prefix}labels are not used, as {why}.",
    "labels_cannot_score": (
        "A {keyword} needs labels to score by, and {why}. Instead, limit the share of changed "
        "decisions with max_changed."
    ),
    "ranker_without_groups": "a ranker is judged within groups",
    "shared_validation_rows": (
        "{share:.0%} of the validation rows are also among those that made the result, so they "
        "are not scored."
    ),
    "validation_was_seen": (
        "The validation rows look like training rows: {why}. Their score would be no estimate. "
        "Pass rows that the model never saw, or leave validation out."
    ),
    "validation_counts_as_unseen": "The validation rows count as unseen, although {why}.",
    "validation_nearly_copies": (
        "Many validation rows nearly copy rows of X: they {how}. Their score would be no estimate. "
        "Set the validation rows aside before any resampling or windowing."
    ),
    "calibrated_on_rows_given": f"{_CALIBRATORS} the rows given.",
    "calibrated_on_synthetic_rows": (
        f"{_CALIBRATORS} synthetic rows, since the model has memorised the real ones."
    ),
    "calibrated_on_training_rows": (
        f"{_CALIBRATORS} rows that trained the model, as no others can be made from them."
    ),
    "stack_refitted_to_answers": f"{_STACK}, to the original's answers.",
    "stack_refitted_on_rows_given": f"{_STACK}, on the rows given.",
    "stack_refitted_out_of_fold": (
        f"{_STACK}. As when the stack was fitted, its input comes from copies of the members that "
        "were cross-validated on these rows."
    ),
    "fold_column": "The column {column!r} is no member: it sets the folds.",
    "unused_fold_column": "The column {column!r} is no member.",
    "leak": "The column {column!r} is {what}, and so no prediction.",
    "leak_left_out": "Caution: a column was left out. {leak}",
    "leaks_in_partitions": "{leaks} Leave out what is no member.",
    # Why the original is imitated.
    "no_labels": "there are no labels",
    "few_labels": "the labels are too few to judge a model that learns from them",
    "only_changes_limited": "only changes are limited",
    "gain_unmeasured": "these rows could not show that learning their labels helps",
    "not_training_set": "these rows are not known to be exactly its training set",
    "fitted_to_other_labels": "its trees were fitted to other labels or weights",
    "off_level": (
        "its mean prediction is not that of the labels, which suggests an offset or weights"
    ),
    # What is said where labels are learnt.
    "remembered_weights": "The leaves are fitted with the sample weights that the model was.",
    "pass_weights": "Caution: the model was fitted with sample weights. Pass them here too.",
    "labels_give_another_model": "Caution: labels give another model, as {why}.",
    "labels_harm_unseen": (
        "Caution: labels give another model, as {why}. Only validation rows can show the harm."
    ),
    # Why there is no estimate.
    "too_few_rows": "there are too few rows to hold any out",
    "many_near_copies": "many rows {how}",
    "overlap_uncertain": "it is not certain whether these rows trained the model",
    "overlap_hidden": "{step} hides whether these rows trained the model",
    "trained_the_stack": "the rows trained the stack",
    "cv_scatters_a_series": (
        "the rows are in time order, and cv puts neighbours on both sides of a split"
    ),
    "leaky_step": "{step} gave the model other rows in training than it gives it now",
    "calibrated_on_these": (
        "the rows trained the model, and a calibrated model has no out-of-bag scores"
    ),
    "trained_the_teacher": "the rows trained the model",
    "boosted": "the rows trained the model, and boosting leaves none out",
    "shuffled_rows": "these rows include training rows, but are not the training set in its order",
    "none_out_of_bag": "the rows trained the model, and none is known to be out of bag",
    "group_in_the_bag": "a row that is out of bag still has others of its group in the bag",
    "trained_across_cv": "the model was trained on both sides of the splits in cv",
    "weighted_members": "out-of-bag votes cannot score {noun}s that have weights",
    "no_fold_teacher": "the forest saw these rows, but with other labels or weights",
    "copies_in_the_bag": "rows have so many copies that the model was seldom trained without one",
    "too_few_out_of_bag": (
        "the {noun}s are too few, or the weights too uneven, to leave enough out of bag"
    ),
    "time_series": (
        "the rows trained the model, and each resembles those before it, as in a time series"
    ),
    "refit_failed": "{why}, and a copy that is fitted on the earlier ones fails ({error})",
    # The refusal: what needed an estimate, and what the caller can do.
    "no_estimate": f"{_NO_ESTIMATE} a size or a budget.",
    "no_estimate_of_loss": f"{_NO_ESTIMATE} a size, a budget or max_changed.",
    "tolerance_needs_rows": "A tolerance needs rows that can measure the loss",
    "promise_needs_rows": "A guarantee on changes needs rows that are new",
    "limit_needs_rows": "A limit on changes needs rows that are new",
    "default_needs_rows": "With labels, the default size needs rows that can measure the loss",
    "unlabelled_default_needs_rows": (
        "Without labels, the default size needs rows that can measure the changes"
    ),
    "pass_unseen_rows": "Pass unseen rows",
    "pass_later_rows": "Pass later rows",
    "set_rows_aside": "Pass rows that were set aside before any resampling or windowing",
    "leave_cv_out": "Leave cv out. Or pass later rows",
    "declare_rows": _DECLARE,
    "declare_training_rows": f"Set rows to 'training' if they did. {_DECLARE}",
    # Why the original comes back.
    "nothing_dropped": "the size or the limits keep all of it",
    "within_budget": "it is within the budget as it is",
    "unjudged": "no size can be judged when {why}",
    "nothing_smaller_passes": "these rows do not show that any smaller model passes the checks",
    "no_promise": "these {rows} cannot support the guarantee",
    # What is then said.
    "nothing_close_enough": "No student was shown to be close enough on synthetic rows either.",
    "judged_by_closeness": "To insist on evidence from the labels, name a tolerance.",
    "lower_the_budget": "For a smaller model, lower the budget. It may be a share: '10%'.",
    "more_rows_may_help": (
        "More rows may show more. A size or a budget gives a smaller model, whatever it loses."
    ),
    "validation_may_help": (
        "With validation rows, a student need only score as well as the original, and not be as "
        "close to it. A budget gives one in any case, whatever it loses."
    ),
    "rows_for_a_promise": (
        "No smaller model has a guarantee. About {count:,} {rows} would support one."
    ),
    "raise_tolerance": "No smaller model has a guarantee. Raise the tolerance.",
    "raise_max_changed": "No smaller model has a guarantee. Raise max_changed.",
    "not_converted": "It is not converted to a booster. A budget in nodes or bytes gives one.",
    "not_rounded": "The leaves of the original are not rounded.",
    # Signs that a model is ruined.
    "classes_lost": "It loses {classes}, which it never or hardly ever predicts.",
    "classes_unshown": "It may lose {classes}, of which no row was given.",
    "the_class": "the class {labels}",
    "the_classes": "the classes {labels}",
    "constant": "It is no better than a constant: it gives every row the same answer.",
    "no_better_than_constant": "In {metric} it is no better than a constant.",
    "large_losses": "It loses {losses}.",
    "large_drawn_losses": f"It loses {{losses}}{BY_ITS_PROBABILITIES}.",
    "loss_in": "{loss:.2f} in {name}",
}


def words(finding: Finding) -> str:
    """Return the finding's sentence, or its clause."""
    figures = {name: _worded(figure) for name, figure in finding.figures.items()}
    return WORDING[finding.code].format(**figures)


@contextmanager
def worded_errors() -> Iterator[None]:
    """Give its message to any error that was raised with a finding."""
    try:
        yield
    except ThinwoodError as error:
        error.args = tuple(words(arg) if isinstance(arg, Finding) else arg for arg in error.args)
        raise


def _worded(figure: Any) -> Any:
    """Return a figure as text. Findings are a series in a tuple, and sentences in a list."""
    match figure:
        case Finding():
            return words(figure)
        case Exception():
            return reason(Exception(*map(_worded, figure.args)))
        case tuple([Finding(), *_]):
            *others, last = map(words, figure)
            return f"{', '.join(others)} and {last}" if others else last
        case list([Finding(), *_]):
            return " ".join(map(words, figure))
        case list():
            return listing(figure)
    return figure
