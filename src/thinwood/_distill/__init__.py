"""Distillation: a small model, the student, learns the answers of a teacher.

`teachers` says what each family of models supplies, with the help of `binning`, `encoding` and
`containers`. `folds` settles who answers in each fold, and `augment` has it answer on synthetic
rows. `student` fits sums of trees to those answers: `boosting` grows them and `path` cuts them,
both with the sweeps of `solver`. `networks` does the same with a `perceptron`. `distiller` offers
either kind to the search, and `choosing` takes the better one.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

MOST_SPLITS = 511  # in one tree, since each costs a pass over the rows


@dataclass(frozen=True)
class Effort:
    """Limits on the work of a distillation. Less gives a worse student, but never a wrong one."""

    most_refinements: int = 26  # at one size
    is_careful: bool = True  # so that it cuts a small model in small steps, and settles its leaves
    most_rows: int = 100_000  # of the real ones, beyond which a student of any size gains little
    most_rounds: int = 400  # of a booster that is grown on labels
    rows_to_tune_on: int = 1000  # fewer rows than this are tuned on in all five folds
    network_steps: int = 1500
    most_cells: int = 40_000_000  # in all the synthetic rows
    synthetic_per_kept_row: int = 6  # of a booster of classes, before they are thinned
    most_booster_columns: int = 2048  # of bins
    most_starting_splits: int = MOST_SPLITS  # in one of a booster's trees; it cannot be more

    def in_a_fold(self) -> "Effort":
        """Return less effort, for an estimate. That tends to make it a cautious one."""
        return replace(self, most_refinements=-(-self.most_refinements // 5), is_careful=False)


@dataclass(frozen=True)
class Options:
    """These settings of a distillation are the same for every teacher and fold."""

    effort: Effort
    seed: int = 0
    n_threads: int = 1
    container: str = "auto"  # that the caller asked for
    leaf_bits: int | None = None
    has_budget: bool = False
    most_synthetic: float = float("inf")  # rows
    ignored: Sequence[int] = ()  # columns that the teacher does not read, so that no student may
    tries_network: bool = False  # as a teacher of labels, which would slow the default down
    runs_in_library: bool = True  # or else the student will be exported
