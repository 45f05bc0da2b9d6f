"""The words for what `_leakage` finds."""

_RECORD = "the trees' own record of their training data"

OVERLAP_WORDING = {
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
    "stale_record": "its trees cannot tell them from others",
    "trees_tell_no_more": (
        "they do not look like the full training set, and the trees can tell no more"
    ),
    "best_on_samples": "each member does best on the rows of its own sample",
    "fitted_on": "the model was fitted on {n_training:,}",
    "fitted_on_as_many": "the model was fitted on just as many",
    "not_the_full_set": "they do not look like the full training set",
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
}
