"""`graphkiln.Variable`."""

from __future__ import annotations

import re
import weakref
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from graphkiln._spec import Shape, TensorSpec, element_type, shapes_fit, type_of
from graphkiln._tracing.callees.traced import HANDLE, unique_name
from graphkiln._tracing.conversion import as_array, holds_tensors
from graphkiln._tracing.dispatch import apply, apply_all, as_tensor
from graphkiln._tracing.errors import misuse
from graphkiln._tracing.operands.indexing import with_slice_replaced
from graphkiln._tracing.operands.operators import Overloaded
from graphkiln._tracing.program import evaluate
from graphkiln._tracing.running.resources import VARIABLES
from graphkiln._tracing.scopes import setting, state
from graphkiln._tracing.trace import Tensor
from graphkiln.dialects.tf.kinds import tf_kind
from graphkiln.dialects.tf.variables import VariableKey
from graphkiln.ir.attributes import Array, PartialShape
from graphkiln.ir.core import Operation

_OF_INITIAL_VALUE: Any = object()


class Variable(Overloaded):
    """A tensor that keeps its value between calls. Traced functions read it afresh at each, and may assign to it.

    initial_value: a value, or a function of no arguments that gives one.
    shape: by default that of the initial value. With Nones in it, or as None, it lets the shape change.
    """

    __slots__ = ("__weakref__", "_key", "_spec", "name", "trainable")

    def __init__(
        self,
        initial_value: Any,
        trainable: bool | None = None,
        *,
        name: str | None = None,
        dtype: Any = None,
        shape: Iterable[int | None] | None = _OF_INITIAL_VALUE,
    ) -> None:
        if state.trace is not None:
            if not state.trace.owner.may_create:
                raise misuse(
                    "a gk.Variable may be created only when a function is first traced, but "
                    f"'{state.trace.owner.name}' creates one on a later trace. Create it outside the function, or "
                    "only if it does not exist yet"
                )
            state.trace.owner.has_created = True
        if callable(initial_value):
            initial_value = initial_value()
        if holds_tensors(initial_value):
            initial_value = as_tensor(initial_value)
        with setting(trace=None):
            given = evaluate(initial_value) if isinstance(initial_value, Tensor) else initial_value
            value = as_array(given, None if dtype is None else element_type(dtype))
        self._declare(TensorSpec(value.shape if shape is _OF_INITIAL_VALUE else shape, value.dtype), name, trainable)
        self._store(value)

    def _declare(self, spec: TensorSpec, name: str | None, trainable: bool | None) -> None:
        self.name = re.sub(r"[^A-Za-z0-9_./-]", "_", name or "Variable")
        self.trainable = trainable is None or bool(trainable)
        self._spec = spec
        self._key = VariableKey("", unique_name(self.name), False)
        weakref.finalize(self, VARIABLES.forget, self._key).atexit = False

    @property
    def shape(self) -> Shape | None:
        return self._spec.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._spec.dtype

    @property
    def handle(self) -> Variable:
        """What `gk.ops.raw.ResourceApplyAdam` and the like take, which is the variable itself."""
        return self

    def read_value(self) -> Any:
        """The value now, which later assignments do not change."""
        if state.trace is not None:
            return apply("ReadVariableOp", self, dtype=self.dtype)
        return self._concrete("", "").copy()

    value = read_value

    def assign(
        self, value: Any, use_locking: bool = False, name: str | None = None, read_value: bool = True
    ) -> Variable:
        """The options are taken for TensorFlow's sake: every assignment is atomic, and gives the variable."""
        tensor = self._fitting(value)
        if state.trace is None:
            self._store(np.asarray(tensor))
        else:
            apply_all("AssignVariableOp", self, tensor)
        return self

    def assign_add(
        self, delta: Any, use_locking: bool = False, name: str | None = None, read_value: bool = True
    ) -> Variable:
        """Add to the value, as one step whatever other threads do."""
        apply_all("AssignAddVariableOp", self, self._fitting(delta))
        return self

    def assign_sub(
        self, delta: Any, use_locking: bool = False, name: str | None = None, read_value: bool = True
    ) -> Variable:
        apply_all("AssignSubVariableOp", self, self._fitting(delta))
        return self

    def scatter_nd_update(self, indices: Any, updates: Any, name: str | None = None) -> Variable:
        return self._scatter("ResourceScatterNdUpdate", indices, updates)

    def scatter_nd_add(self, indices: Any, updates: Any, name: str | None = None) -> Variable:
        return self._scatter("ResourceScatterNdAdd", indices, updates)

    def scatter_nd_sub(self, indices: Any, updates: Any, name: str | None = None) -> Variable:
        return self._scatter("ResourceScatterNdSub", indices, updates)

    def sparse_read(self, indices: Any, name: str | None = None) -> Any:
        return apply("GatherV2", self.read_value(), indices, 0)

    def gather_nd(self, indices: Any, name: str | None = None) -> Any:
        return apply("GatherNd", self.read_value(), indices)

    def ref(self) -> _Reference:
        """A key for a dict or a set. The variable's own `==` compares elements."""
        return _Reference(self._key, self)

    def __format__(self, spec: str) -> str:
        return format(self.numpy(), spec) if spec else str(self)

    def __getitem__(self, index: Any) -> Any:
        """The elements now, which also have `assign`, as in `variable[1:].assign(values)`."""
        found = super().__getitem__(index)
        part: Any = _TracedSlice(found._trace, found._value) if isinstance(found, Tensor) else found.view(_Slice)
        part._of = self, index
        return part

    def _scatter(self, op_type: str, indices: Any, updates: Any) -> Variable:
        apply_all(op_type, self, indices, self._of_own_dtype(updates))
        return self

    def _of_own_dtype(self, value: Any) -> Any:
        tensor = as_tensor(value, element_type(self.dtype))
        if tensor.dtype != self.dtype:
            raise misuse(f"the variable '{self.name}' has dtype {self.dtype}, got {tensor.dtype}; use gk.ops.cast")
        return tensor

    def _fitting(self, value: Any) -> Any:
        tensor = self._of_own_dtype(value)
        self._require_fit(tensor.shape)
        if self.shape is None or (tensor.shape is not None and None not in tensor.shape):
            return tensor
        return apply("EnsureShape", tensor, shape=self.shape)

    def _require_fit(self, shape: Any) -> None:
        if not shapes_fit(shape, self.shape):
            raise misuse(
                f"the variable '{self.name}' has shape {self.shape}, which a value of shape {shape} does not fit. "
                "To let its shape change, create it with Nones in shape="
            )

    def _store(self, value: Array) -> None:
        self._adopt(np.array(value, order="C"))

    def _adopt(self, kept: Array) -> None:
        """The caller gives the array up."""
        self._require_fit(kept.shape)
        kept.flags.writeable = False
        VARIABLES.write({self._key: kept})

    def _concrete(self, use: str, advice: str) -> Array:
        if state.trace is not None:
            raise misuse(
                f"in a traced function a variable cannot be used {use}: that would keep today's value. {advice}"
            )
        return self._stored()

    def _stored(self) -> Array:
        value = VARIABLES.read(self._key).value
        assert value is not None
        return value

    def _initialize(self) -> None:
        """In the trace of a model's `init`: give it the value that it has now."""
        apply_all("AssignVariableOp", self, self._stored())

    def _handle_op(self) -> Operation:
        type_ = type_of(self._spec)
        attrs = {
            "container": "",
            "shared_name": self._key.name,
            "dtype": type_.dtype,
            "shape": PartialShape(type_.shape),
        }
        return Operation(tf_kind("VarHandleOp"), (), [HANDLE], attrs)

    def _handle_array(self) -> Array:
        handle = np.empty((), object)
        handle[()] = self._key
        return handle

    def _refuse_in_place(self, other: Any) -> Any:
        raise misuse("`+=` and its like would replace the variable by a tensor. Use assign_add, assign_sub or assign")

    __iadd__ = __isub__ = __imul__ = __itruediv__ = _refuse_in_place

    def __reduce__(self) -> tuple[Any, ...]:
        return _restored, (np.array(self), self.trainable, self.name, self.shape)

    def __repr__(self) -> str:
        return f"<graphkiln.Variable '{self.name}' shape={self.shape} dtype={self.dtype} {self._stored()}>"


@dataclass(frozen=True)
class _Reference:
    _key: VariableKey
    _variable: Variable = field(compare=False)

    def deref(self) -> Variable:
        return self._variable


class _Assignable:
    _of: tuple[Variable, Any]

    def assign(self, value: Any) -> Variable:
        variable, index = self._of
        return variable.assign(with_slice_replaced(variable, index, variable._of_own_dtype(value)))


class _TracedSlice(Tensor, _Assignable):
    pass


class _Slice(np.ndarray[Any, Any], _Assignable):
    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        """What is computed from it is a plain array."""
        return np.asarray(array)[()] if return_scalar else np.asarray(array)

    def __repr__(self) -> str:
        return repr(np.asarray(self))


def _restored(value: Array, trainable: bool, name: str, shape: Shape | None) -> Variable:
    return Variable(value, trainable, name=name, shape=shape)
