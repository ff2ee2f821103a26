"""A mask travels with the tensor that it belongs to, as in Keras."""

from __future__ import annotations

from typing import Any

from graphkiln._tracing import nest
from graphkiln._tracing.eager_tensor import EagerTensor
from graphkiln._tracing.trace import Tensor


class _Masked(Tensor):
    _keras_mask: Any


def mask_of(x: Any) -> Any:
    return getattr(x, "_keras_mask", None)


def masks_of(tensors: Any) -> Any:
    """In the structure of `tensors`; or None, if none has one."""
    leaves, structure = nest.flatten(tensors, composites=False)
    masks = list(map(mask_of, leaves))
    return None if all(mask is None for mask in masks) else nest.rebuild(structure, masks)


def with_mask(x: Any, mask: Any) -> Any:
    """The same value with this mask, or with none. Other users of `x` do not see it."""
    if mask is mask_of(x) or not isinstance(x, Tensor | EagerTensor):
        return x
    masked: Any = _Masked(x._trace, x._value) if isinstance(x, Tensor) else x.view()
    masked._keras_mask = mask
    return masked


def with_masks(tensors: Any, masks: Any) -> Any:
    """One mask goes to the first tensor. Those that have a mask keep it."""
    leaves, structure = nest.flatten(tensors, composites=False)
    pairs = zip(leaves, [*_flat(masks), *[None] * len(leaves)])
    return nest.rebuild(structure, (with_mask(x, mask) if mask_of(x) is None else x for x, mask in pairs))


def _flat(masks: Any) -> list[Any]:
    parts = None if masks is None else nest.split(masks)
    return [masks] if parts is None else [mask for part in parts[1] for mask in _flat(part)]
