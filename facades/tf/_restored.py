"""A saved `tf.function`: its traces, and the choice among them."""

from __future__ import annotations

import collections
import functools
import inspect
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from graphkiln._formats.schema import Proto
from graphkiln._spec import TensorSpec, TypeSpec, UsageError, element_type, shape_of, shapes_fit
from graphkiln._tracing import nest
from graphkiln._tracing.composite_specs import CompositeSpec, RaggedTensorSpec, SparseTensorSpec, assemble, parts_of
from graphkiln._tracing.conversion import as_array, holds_tensors
from graphkiln._tracing.dispatch import as_tensor
from graphkiln._tracing.errors import misuse
from graphkiln._tracing.operands.operand import is_traced
from graphkiln.dialects.tf.tensors import read_shape, read_tensor
from graphkiln.frontend.tensorflow.object_graph import argument_tensor, call_node
from graphkiln.ir.errors import UnimplementedError
from graphkiln.ir.types import F32, TensorType
from graphkiln.tf._dtypes import DType, shown_spec
from graphkiln.tf._program import Call, Program

_COMPOSITES: dict[int, Any] = {1: SparseTensorSpec, 3: RaggedTensorSpec}
_Parameter = inspect.Parameter


class _OtherSpec(TypeSpec):
    """Of a dataset, a variable or another value that a function here can neither take nor give."""


def shape_in(proto: Proto) -> Any:
    return shape_of(TensorType(read_shape(proto), F32))


def _decoded(value: Proto) -> Any:
    item: Any = getattr(value, kind) if (kind := value.WhichOneof("kind")) else None
    match kind:
        case "none_value":
            return None
        case "list_value" | "tuple_value":
            return (list if kind == "list_value" else tuple)(map(_decoded, item.values))
        case "dict_value":
            return {key: _decoded(item.fields[key]) for key in sorted(item.fields)}
        case "named_tuple_value":
            make: Any = collections.namedtuple
            own = make(item.name if item.name.isidentifier() else "Tuple", [p.key for p in item.values], rename=True)
            return own(*(_decoded(pair.value) for pair in item.values))
        case "tensor_spec_value" | "bounded_tensor_spec_value":
            return shown_spec(shape_in(item.shape), item.dtype, item.name or None)
        case "type_spec_value":
            spec = _COMPOSITES.get(item.type_spec_class)
            return spec(*_decoded(item.type_state)) if spec else _OtherSpec()
        case "tensor_shape_value":
            return shape_in(item)
        case "tensor_dtype_value":
            return DType(item)
        case "tensor_value" | "numpy_value":
            return read_tensor(item)
    return item


def _parameters(spec: Proto) -> inspect.Signature:
    if (python := _decoded(spec.fullargspec)) is None:
        return inspect.signature(lambda *args, **kwargs: None)
    names = python.args[bool(spec.is_method or python.args[:1] == ["self"]) :]
    defaults = dict(zip(reversed(names), reversed(python.defaults or ()))) | (python.kwonlydefaults or {})
    kinds = {
        **dict.fromkeys(names, _Parameter.POSITIONAL_OR_KEYWORD),
        python.varargs: _Parameter.VAR_POSITIONAL,
        **dict.fromkeys(python.kwonlyargs or (), _Parameter.KEYWORD_ONLY),
        python.varkw: _Parameter.VAR_KEYWORD,
    }
    return inspect.Signature([_Parameter(n, kinds[n], default=defaults.get(n, _Parameter.empty)) for n in kinds if n])


def _by_name(parameters: inspect.Signature, args: Sequence[Any], kwargs: Any) -> dict[str, Any]:
    bound = parameters.bind_partial(*args, **kwargs)
    bound.apply_defaults()
    return bound.arguments


class _Match(NamedTuple):
    tensors: dict[int, list[Any]]
    """By the identity of the spec that they fit."""
    converts: bool


class Trace:
    def __init__(self, program: Program, name: str, parameters: inspect.Signature) -> None:
        saved = program.meta.object_graph_def.concrete_functions[name]
        self._program, self.name = program, name
        self.structured_input_signature = _decoded(saved.canonicalized_input_signature)
        self.structured_outputs = _decoded(saved.output_signature)
        self.arguments = _by_name(parameters, *self.structured_input_signature)
        self._specs = [x for x in nest.flatten(self.structured_input_signature)[0] if isinstance(x, TypeSpec)]
        self._results, self._structure = nest.flatten(self.structured_outputs)

    @functools.cached_property
    def _call(self) -> Call:
        results = [x for x in self._results if isinstance(x, TypeSpec)]
        if any(isinstance(x, _OtherSpec) for x in results):
            raise UnimplementedError(f"{self.name} returns something other than dense, sparse and ragged tensors")
        given, taken = ([part for spec in side for part in parts_of(spec)] for side in (results, self._specs))
        inputs = [TensorSpec(x.shape, x.dtype, argument_tensor(self.name, n)) for n, x in enumerate(taken)]
        outputs = [TensorSpec(x.shape, x.dtype, f"{call_node(self.name)}:{n}") for n, x in enumerate(given)]
        return Call(self._program, inputs, outputs, None if outputs else call_node(self.name))

    def run(self, match: _Match) -> Any:
        flat = iter(self._call([x for spec in self._specs for x in match.tensors[id(spec)]]))
        results = (assemble(x, flat) if isinstance(x, TypeSpec) else x for x in self._results)
        return nest.rebuild(self._structure, results)


def _fits(wanted: Any, value: Any, match: _Match) -> bool:
    if isinstance(wanted, TensorSpec):
        return _fits_tensor(wanted, value, match)
    if isinstance(wanted, TypeSpec):
        if not (isinstance(wanted, CompositeSpec) and wanted.is_compatible_with(value)):
            return False
        match.tensors[id(wanted)] = wanted._split(value)
        return True
    if isinstance(wanted, dict):
        is_alike = hasattr(value, "keys") and wanted.keys() == value.keys()
        return is_alike and all(_fits(wanted[key], value[key], match) for key in wanted)
    if isinstance(wanted, list | tuple):
        is_alike = isinstance(value, list | tuple) and len(wanted) == len(value)
        return is_alike and all(_fits(own, item, match) for own, item in zip(wanted, value))
    return not is_traced(value) and (wanted is value or np.array_equal(wanted, value))


def _fits_tensor(spec: TensorSpec, value: Any, match: _Match) -> bool:
    if not match.converts and getattr(value, "dtype", None) != np.dtype(spec.dtype):
        return False
    try:
        if not hasattr(value, "shape") or value.dtype != np.dtype(spec.dtype):
            convert = as_tensor if is_traced(value) or holds_tensors(value) else as_array
            value = convert(value, element_type(spec.dtype))
    except UsageError:
        return False
    match.tensors[id(spec)] = [value]
    return bool(value.dtype == np.dtype(spec.dtype)) and shapes_fit(value.shape, spec.shape)


class RestoredFunction:
    """A call runs the first trace that takes its arguments as they are, or else the first that can convert them."""

    def __init__(
        self, program: Program, name: str, traces: Sequence[str], spec: Proto, *, is_concrete: bool = False
    ) -> None:
        self.__name__, self.__signature__ = name, _parameters(spec)
        self.concrete_functions = [Trace(program, trace, self.__signature__) for trace in traces]
        own = self.concrete_functions[0].arguments if is_concrete else {}
        self._fixed = {key: x for key, x in own.items() if not any(isinstance(y, TypeSpec) for y in nest.flatten(x)[0])}
        """The Python values that a concrete function was traced with, which a call may leave out."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        try:
            given = self._fixed | _by_name(self.__signature__, args, kwargs)
        except TypeError as error:
            raise misuse(f"the call does not fit {self.__name__}{self.__signature__}: {error}") from None
        for converts in (False, True):
            for trace in self.concrete_functions:
                if _fits(trace.arguments, given, match := _Match({}, converts)):
                    return trace.run(match)
        shown = nest.map_leaves(lambda x: TensorSpec.from_tensor(x) if hasattr(x, "shape") else x, given)
        saved = "".join(f"\n  {trace.arguments}" for trace in self.concrete_functions) or " none"
        raise misuse(f"no saved trace of {self.__name__} takes {str(shown)[:500]}. The SavedModel has:{saved}")
