"""Takes a model's inputs in any form that Keras does."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from graphkiln import ops
from graphkiln._composites import RaggedTensor, SparseTensor, from_parts, parts_of
from graphkiln._spec import element_type, shapes_fit
from graphkiln._tracing.conversion import as_array, is_list_of_numbers
from graphkiln._tracing.errors import misuse
from graphkiln._tracing.operands.operand import is_traced
from graphkiln._tracing.scopes import state
from graphkiln.ir.types import STRING
from graphkiln.keras._core.masks import mask_of, with_mask
from graphkiln.keras._core.structures import each, flat, like
from graphkiln.keras._core.symbolic import KerasTensor
from graphkiln.keras._models.graph import names_of


def as_values(given: Any) -> Any:
    """For a model that does not say what it takes. Float64 becomes float32, as in Keras."""

    def value(x: Any) -> Any:
        if is_traced(x) or mask_of(x) is not None or (x := _as_composite(x)) is None or parts_of(x):
            return x
        array = as_array(np.asarray(x))
        return array.astype(np.float32) if array.dtype == np.float64 else array

    return value(given) if is_list_of_numbers(given) else each(given, value)


def as_inputs(given: Any, inputs: Any, model: str) -> Any:
    """The values in the structure, the dtypes and the ranks of a graph's `inputs`."""
    tensors, names = flat(inputs), names_of(inputs)
    if isinstance(given, Mapping):
        keys = next((keys for keys in (names, [x.name for x in tensors]) if given.keys() >= set(keys)), None)
        if keys is None and (
            (isinstance(inputs, dict) and len(inputs) == len(tensors)) or len(tensors) > len(flat(given))
        ):
            raise misuse(f"the model '{model}' takes {', '.join(names)}, got {', '.join(map(str, given))}")
        values = flat(given) if keys is None else [given[key] for key in keys]
    elif len(tensors) == 1 and is_list_of_numbers(given):
        values = [given]
    else:
        values = list(given) if isinstance(given, list | tuple) and len(given) == len(tensors) else flat(given)
    if len(values) != len(tensors):
        raise misuse(f"the model '{model}' takes {len(tensors)} inputs ({', '.join(names)}), got {len(values)}")
    return like(inputs, map(_fitted, values, tensors, names))


def _as_composite(value: Any) -> Any:
    """Ours for TensorFlow's sparse and ragged tensors, and for SciPy's matrices."""
    if hasattr(value, "tocoo"):
        matrix = value.tocsr().sorted_indices().tocoo()
        return SparseTensor(np.stack([matrix.row, matrix.col], 1), matrix.data, matrix.shape)
    is_ours = isinstance(value, SparseTensor | RaggedTensor)
    return value if is_ours or (parts := parts_of(value)) is None else from_parts(parts)


def _fitted(value: Any, wanted: KerasTensor, name: str) -> Any:
    """An axis of 1 at the end may be added or left out. Any batch size is taken."""
    value = _as_composite(value)
    if wanted.ragged and isinstance(value, list):
        value = RaggedTensor.from_rows(value)
    if isinstance(value, SparseTensor):
        return SparseTensor(value.indices, _cast(value.values, wanted, name), value.dense_shape)
    if isinstance(value, RaggedTensor):
        inner = value.values
        return RaggedTensor(
            (_fitted if isinstance(inner, RaggedTensor) else _cast)(inner, wanted, name), value.row_splits
        )
    x, shape = _cast(value, wanted, name), wanted.shape
    if (given := x.shape) is not None and shape is not None:
        if len(given) == len(shape) + 1 and given[-1] == 1:
            x = x[..., 0]
        elif len(given) == len(shape) - 1 and shape[-1] == 1:
            x = x[..., None]
        if len(x.shape) != len(shape) or not shapes_fit(x.shape[1:], shape[1:]):
            raise misuse(f"the input '{name}' must have the shape {tuple(shape)}, got {tuple(given)}")
    return x if (mask := mask_of(value)) is None else with_mask(x if is_traced(x) else x.view(type(value)), mask)


def _cast(value: Any, wanted: KerasTensor, name: str) -> Any:
    x = np.asarray(value) if state.trace is None else ops.convert_to_tensor(value)
    if wanted.dtype == object:
        if element_type(x.dtype) != STRING:
            raise misuse(f"the input '{name}' takes strings, got {x.dtype}")
        return x if is_traced(x) else as_array(x)
    try:
        return ops.cast(x, wanted.dtype) if is_traced(x) else x.astype(wanted.dtype, copy=False)
    except (TypeError, ValueError):
        raise misuse(f"the input '{name}' takes {wanted.dtype}, got {x.dtype}") from None
