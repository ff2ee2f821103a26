"""Calls a compiled model from a traced function."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from graphkiln._spec import TensorSpec, shapes_fit, spec_of
from graphkiln._tracing.callees.python import call_numpy
from graphkiln._tracing.callees.traced import Traced, as_traced, call_traced
from graphkiln._tracing.dispatch import apply, as_tensor, run_now
from graphkiln._tracing.errors import misuse
from graphkiln._tracing.operands.operand import Operand
from graphkiln._tracing.scopes import state
from graphkiln.dialects.tf import dtypes
from graphkiln.dialects.tf.callers import caller_of
from graphkiln.dialects.tf.kinds import op_type_of
from graphkiln.ir.core import Operation
from graphkiln.ir.types import TensorType
from graphkiln.runtime.locks import COMPILING

if TYPE_CHECKING:
    from graphkiln._model import Model

_CALLBACKS = ("PyFunc", "PyFuncStateless", "EagerPyFunc")

_inlined: weakref.WeakKeyDictionary[Model, Traced | None] = weakref.WeakKeyDictionary()


def call_model(model: Model, values: Sequence[Any]) -> list[Any] | None:
    """The model's ops join the trace, so that they are optimised and differentiated with the rest.

    A model with state of its own is called through Python instead. None leaves an ordinary call to the model.
    """
    if state.trace is None and all(hasattr(x, "read_value") for x in values if isinstance(x, Operand)):
        return None
    if state.trace is None:
        again = functools.partial(_call_with, model)
        return run_now(lambda *arrays: model._convert_and_call(arrays), list(map(as_tensor, values)), model, again)
    tensors = [_fitted(value, port.type, port.name) for value, port in zip(values, model._ports)]
    with COMPILING:
        if model not in _inlined:
            module = model._module_of()
            _inlined[model] = None if any(map(_has_state, module.walk())) else as_traced(module, "model")
    if (traced := _inlined[model]) is not None:
        return call_traced(traced, tensors)
    specs = [TensorSpec(spec.shape, spec.dtype) for spec in model.outputs]
    return call_numpy(lambda *arrays: model._convert_and_call(arrays), tensors, specs, "model")


def _call_with(model: Model, *values: Any) -> list[Any]:
    return call_model(model, values) or []


def _fitted(value: Any, type_: TensorType, name: str) -> Any:
    tensor, spec = as_tensor(value, type_.dtype), spec_of(type_)
    if tensor.dtype != spec.dtype or not shapes_fit(tensor.shape, spec.shape):
        raise misuse(
            f"the model's input '{name}' must have shape {spec.shape} and dtype {spec.dtype}, got shape {tensor.shape} "
            f"and dtype {tensor.dtype}"
        )
    is_known = TensorSpec.from_tensor(tensor).is_subtype_of(spec)
    return tensor if is_known else apply("EnsureShape", tensor, shape=spec.shape)


def _has_state(op: Operation) -> bool:
    op_type = op_type_of(op)
    if op_type.startswith(("TensorArray", "Stack")):
        return False
    made, given = (
        [x for x in side if dtypes.element_of(x.type) == dtypes.RESOURCE] for side in (op.results, op.operands)
    )
    holds = bool(made) and not given and caller_of(op) is None
    reads_files = op_type in ("ReadFile", "MatchingFiles", "WriteFile", "RestoreV2", "SaveV2")
    return holds or reads_files or op_type in _CALLBACKS or op.name.startswith("batch.") or "shared_name" in op.attrs
