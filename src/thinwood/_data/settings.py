"""The keywords of `prune`, `compress` and `select`, as the caller gave them."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

from thinwood._files.base import Format
from thinwood._files.registry import format_named
from thinwood._trees.tree import check_leaf_bits


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Each is checked by the part that reads it. `thinwood.prune` says what they mean."""

    method: Any = "auto"
    size: Any = None
    metric: Any = None
    tolerance: Any = None
    confidence: Any = None
    max_changed: Any = None
    threshold: Any = None
    pos_label: Any = None
    segments: Any = None
    learn_from: Any = "auto"
    container: Any = "auto"
    max_nodes: Any = None
    max_bytes: Any = None
    max_latency: Any = None
    batch_size: Any = 1
    kind: Any = "auto"
    classes: Any = None
    rows: Any = "auto"
    validation: Any = None
    sample_weight: Any = None
    groups: Any = None
    cv: Any = None
    random_state: Any = 0
    n_jobs: Any = None
    format: Any = "joblib"
    leaf_bits: Any = None

    @property
    def file_format(self) -> Format:
        """Whose bytes and seconds are counted."""
        return format_named(self.format).with_leaf_bits(check_leaf_bits(self.leaf_bits))

    @classmethod
    def of(cls, arguments: Mapping[str, Any]) -> "Settings":
        """From a function's `locals()`, or an estimator's parameters."""
        names = (own.name for own in fields(cls))
        return cls(**{name: arguments[name] for name in names if name in arguments})
