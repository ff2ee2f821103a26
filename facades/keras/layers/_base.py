"""What the built-in numeric layers share: checks of their arguments, and the rules that Keras has changed."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from graphkiln import ops
from graphkiln._composites import RaggedTensor
from graphkiln._tracing.operands.common import extents, rank_of
from graphkiln.ir.errors import UnimplementedError
from graphkiln.keras._core.layer import Layer
from graphkiln.keras._core.masks import with_mask
from graphkiln.keras._core.scopes import calling, is_before, reading

_COUNTS = frozenset({
    "units", "filters", "input_dim", "output_dim", "depth_multiplier", "num_heads", "key_dim", "value_dim", "head_dim",
    "num_query_heads", "num_key_value_heads", "sliding_window", "power_iterations", "n",
})  # fmt: skip
_SIZES = frozenset({"kernel_size", "strides", "dilation_rate", "pool_size", "output_size", "size"})
_RATES = frozenset({"rate", "dropout", "recurrent_dropout"})
_MOST_AXES = 64
"""As in NumPy. An op of thousands of axes takes minutes to trace."""


class Builtin(Layer, listed=False):
    """An argument's name says how it is checked."""

    _rank: ClassVar[int]
    """The number of spatial axes, for the layers that have some."""
    _followed_old_rule = False

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._version = tuple(kwargs.pop("rules_of_keras", None) or reading.version or (3,))
        if kwargs.get("lora_rank") and reading.version is None:  # a file has them merged into its kernel
            raise UnimplementedError(f"{type(self).__name__} cannot train LoRA weights; leave lora_rank out")
        super().__init__(*args, **kwargs)

    def _converted(self, name: str, value: Any) -> Any:
        if name == "data_format":
            return self._one_of(name, value or "channels_last", "channels_last", "channels_first")
        if value is None and self._defaults[name] is None:
            return super()._converted(name, value)
        if name in _COUNTS:
            return self._whole(name, value)
        if name in _SIZES:
            return self._sizes(name, value, self._rank)
        if name in _RATES:
            self._require(isinstance(value, numbers.Real) and 0 <= float(value) <= 1, name, "from 0 to 1", value)
            return float(value)
        return super()._converted(name, value)

    def _sizes(self, name: str, value: Any, count: int, least: int = 1) -> tuple[int, ...]:
        items = listed(value) if isinstance(value, list | tuple | np.ndarray) else [value] * count
        self._require(len(items) == count, name, f"one number or {count}", value)
        return tuple(self._whole(name, item, least) for item in items)

    def _shape(self, name: str, value: Any, least: int) -> tuple[Any, ...]:
        self._require(len(listed(value)) < _MOST_AXES, name, f"of fewer than {_MOST_AXES} axes", value)
        return tuple(None if n is None and least > 0 else self._whole(name, n, least) for n in listed(value))

    def _require_rank(self, shape: Any, rank: int) -> None:
        self._require(shape is not None and len(shape) == rank, "input", f"a tensor of {rank} axes", shape)

    def _is_before(self, *version: int) -> bool:
        """Whether an older Keras saved it."""
        return is_before(self._version, version)

    def _follows_rule_before(self, *version: int) -> bool:
        """Ask only where the result depends on it: the config then gets a key that makes Keras 3 refuse it."""
        follows = self._is_before(*version) and calling.keeps_old_rules
        self._followed_old_rule |= follows
        return follows

    def _passes_none_of(self, masks: Any) -> bool:
        """For a layer that takes a list. From 3.0 to 3.3, Keras gives its result no mask."""
        return masks is None or (not self._is_before(3) and self._follows_rule_before(3, 4))

    def _mask_of_steps(self, mask: Any) -> Any:
        """For the result of a layer over a sequence. Since 3.16, Keras drops it."""
        return mask if mask is not None and self._follows_rule_before(3, 16) else None

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | ({"rules_of_keras": list(self._version)} if self._followed_old_rule else {})


class Spatial(Builtin, listed=False):
    """A layer over `_rank` spatial axes, with the channels before or after them."""

    @property
    def _channels_first(self) -> bool:
        return getattr(self, "data_format", None) == "channels_first"

    @property
    def _axes(self) -> range:
        """The spatial ones."""
        return range(1 + self._channels_first, 1 + self._channels_first + self._rank)

    @property
    def _channel_axis(self) -> int:
        return -1 - self._rank if self._channels_first else -1

    @property
    def _format(self) -> str:
        """As ops name it."""
        letters = "DHW"[-self._rank :]
        return f"NC{letters}" if self._channels_first else f"N{letters}C"

    def _around(self, batch: Any, spatial: Sequence[Any], channels: Any) -> list[Any]:
        """An item for each axis."""
        return [batch, channels, *spatial] if self._channels_first else [batch, *spatial, channels]

    def build(self, input_shape: Any) -> None:
        self._require_rank(input_shape, self._rank + 2)


def listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple | np.ndarray) else [value]


def as_mask(mask: Any) -> Any:
    return ops.cast(mask, "bool")


def with_axes_of(mask: Any, x: Any) -> Any:
    """A mask of the leading axes of `x`, made to broadcast against it."""
    return mask[(..., *[None] * (rank_of(x) - rank_of(mask)))] if rank_of(mask) < rank_of(x) else mask


def padded(x: RaggedTensor) -> Any:
    """A dense tensor, with the mask of the places that each row fills."""
    if isinstance(values := x.values, RaggedTensor):
        raise UnimplementedError("this layer takes a ragged tensor with only one ragged axis")
    splits: Any = x.row_splits
    mask = ops.sequence_mask(splits[1:] - splits[:-1])
    places = ops.where(mask, splits[:-1, None] + ops.range(extents(mask)[1], dtype=splits.dtype), splits[-1])
    return with_mask(ops.gather(ops.pad(values, [[0, 1], *[[0, 0]] * (rank_of(values) - 1)]), places), mask)
