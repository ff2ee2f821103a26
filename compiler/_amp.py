"""`graphkiln.Amp`."""

from __future__ import annotations

import numbers
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields
from typing import TYPE_CHECKING, Any

from graphkiln.dialects.tf import precision_lists
from graphkiln.dialects.tf.precision_lists import ALLOW, CLEAR, DENY, INFER
from graphkiln.ir.errors import InvalidArgumentError
from graphkiln.runtime.processor import host_target

if TYPE_CHECKING:
    from graphkiln._options import Options


@dataclass(frozen=True)
class Amp:
    """Automatic mixed precision, for `compile(amp=...)`.

    dtype: "float16", "bfloat16", "int8" or "int16"; or "auto", for the fastest mix that is within `tolerance`.
    weights_only: narrows only the weights and the embedding tables, for work that memory bounds.
    allow, infer, deny, clear: op types to move to that list. `remove` takes op types off every list.
    keep_float32: patterns, as in a shell, for the nodes and name scopes that stay float32 with their gradients.
    infer_follows_allow: False gives TensorFlow 1.15's rules, which convert infer ops only between allow ops.
    samples: feeds as for `Model.run`. Nodes go back to float32 until the model is within `tolerance` on all of them.
    tolerance: the largest relative L2 error of an output, against the float32 model's.
    metric: `metric(found, expected)` takes one sample's two lists of outputs and gives an error, such as the share of
        rows whose top class differs. Its mean over the samples is then what `tolerance` bounds.
    """

    dtype: str
    _: KW_ONLY
    allow: Sequence[str] = ()
    infer: Sequence[str] = ()
    deny: Sequence[str] = ()
    clear: Sequence[str] = ()
    remove: Sequence[str] = ()
    keep_float32: Sequence[str] = ()
    infer_follows_allow: bool = True
    samples: Sequence[Mapping[str, Any]] = field(default=(), repr=False, compare=False)
    tolerance: float = 1e-2
    weights_only: bool = False
    metric: Callable[[list[Any], list[Any]], Any] | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "dtype", precision_lists.mode_named(self.dtype))
        for name in (ALLOW, INFER, DENY, CLEAR, "remove", "keep_float32"):
            object.__setattr__(self, name, _items(getattr(self, name), str, f"{name} must be a list of names"))
        object.__setattr__(self, "samples", _items(self.samples, Mapping, "samples must be a list of dicts of feeds"))
        if not isinstance(self.tolerance, numbers.Real) or not 0 <= self.tolerance < float("inf"):
            raise InvalidArgumentError(f"tolerance must be a number from 0 up, got {self.tolerance!r}")
        if self.weights_only not in (True, False):
            raise InvalidArgumentError(f"weights_only must be True or False, got {self.weights_only!r}")
        if self.metric is not None and not (callable(self.metric) and self.samples):
            raise InvalidArgumentError("metric must be a function of two lists of outputs, and needs samples")
        precision_lists.require_mode_suits(self.dtype, weights_only=self.weights_only, has_samples=bool(self.samples))
        op_lists(self)


def _items(given: Any, kind: type, rule: str) -> tuple[Any, ...]:
    items = tuple(given) if isinstance(given, Iterable) and not isinstance(given, kind) else (given,)
    for item in items:
        if not isinstance(item, kind):
            raise InvalidArgumentError(f"{rule}, but has {type(item).__name__} in it")
    return items


def as_amp(given: object) -> Amp:
    return given if isinstance(given, Amp) else Amp(precision_lists.mode_named(given))


def op_lists(amp: Amp) -> dict[str, str]:
    moves = {ALLOW: amp.allow, INFER: amp.infer, DENY: amp.deny, CLEAR: amp.clear}
    return precision_lists.op_lists(precision_lists.MODES[amp.dtype], moves, amp.remove)


def cache_facts(amp: Amp) -> list[Any]:
    """All that the converted model depends on, beside the model."""
    return [*(getattr(amp, item.name) for item in fields(amp)), precision_lists.environment_settings()]


def warn_if_no_faster(options: Options) -> None:
    if options.amp is None or options.target != "cpu" or options.amp.weights_only:
        return
    has_bf16 = host_target(options.with_defaults().arch).has_bf16
    if options.amp.dtype == "float16":
        advice = "; bfloat16 would be" if has_bf16 else ""
        warnings.warn(f"float16 is no faster than float32 on a CPU{advice}", stacklevel=3)
    elif options.amp.dtype == "bfloat16" and not has_bf16:
        warnings.warn("bfloat16 saves memory here but is no faster: this CPU has no fast bf16 products", stacklevel=3)
