"""A booster's trees as plain arrays, the same for every library."""

from typing import NamedTuple

from thinwood._utils.arrays import Bools, Floats, Ints


class BoostedTree(NamedTuple):
    """Only nodes that can be reached. The root is 0, and children come after their parent."""

    round: int
    column: int  # of the raw scores, to which the tree adds
    left: Ints  # -1 at a leaf
    right: Ints
    value: Floats  # what each leaf adds to the raw score, with any rate or weight applied


class Cut(NamedTuple):
    """The top of one tree, with new leaf values. Arrays are indexed by the tree's own nodes."""

    tree: int
    is_split: Bools  # kept as a split; the parent of such a node is too
    value: Floats  # read at the nodes that are leaves of the cut
