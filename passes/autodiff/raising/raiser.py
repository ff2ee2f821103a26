"""Builds one function of TensorFlow ops from a region of primitives. A dim becomes an int64 scalar."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from graphkiln.dialects.prim.control import CASE, HOST_CALL, WHILE
from graphkiln.dialects.prim.sources import READ_DIM
from graphkiln.dialects.tf import dtypes
from graphkiln.dialects.tf.assembly import Assembler
from graphkiln.dialects.tf.kinds import tf_kind
from graphkiln.ir import dims
from graphkiln.ir.attributes import FunctionRef
from graphkiln.ir.core import Function, Module, Operation, Region, Value
from graphkiln.ir.dims import DYNAMIC, Call, Dim, Symbol
from graphkiln.ir.errors import UnimplementedError
from graphkiln.ir.kinds import RETURN, OpKind
from graphkiln.ir.types import F64, I32, I64, DType, ListType, TensorType, Type
from graphkiln.passes.autodiff.replay import body_of, captured_by, symbols_used_by

RAISINGS: dict[OpKind, Callable[..., Value | None]] = {}
"""`rule(r, op, *operands, **attrs)` gives the result, from operands that are already TensorFlow's."""

_DIM = TensorType((), I64)
_FACTORIZATIONS = {
    "determinant": "MatrixDeterminant",
    "log_determinant": "LogMatrixDeterminant",
    "solve": "MatrixSolve",
    "cholesky": "Cholesky",
    "eigh": "SelfAdjointEigV2",
}


def tensorflow_type(type_: Type) -> TensorType:
    return type_.erased() if isinstance(type_, TensorType) else TensorType((), dtypes.VARIANT)


class Raiser(Assembler):
    def __init__(self, module: Module, argument_types: Iterable[Type]) -> None:
        super().__init__(Region(map(tensorflow_type, argument_types)))
        self._module = module
        self.values: dict[Value, Value] = {}
        self._dims: dict[Dim, Value] = {}
        self._carriers: dict[Symbol, tuple[Value, int]] = {}
        """For each symbol, a value that has it as an extent, and on which axis."""

    def define(self, olds: Sequence[Value], news: Sequence[Value], binds: Iterable[Symbol] = ()) -> None:
        own = set(binds)
        for old, new in zip(olds, news, strict=True):
            self.values[old] = new
            if new.tensor_type.shape is None:
                new.type = tensorflow_type(old.type)
            for axis, extent in enumerate(old.type.dims()):
                if isinstance(extent, Symbol) and extent in own:
                    self._carriers[extent] = old, axis

    def dim(self, dim: Dim) -> Value:
        if dim not in self._dims:
            self._dims[dim] = self._computed(dim)
        return self._dims[dim]

    def _computed(self, dim: Dim) -> Value:
        if isinstance(dim, int):
            return self.const(dim, I64)
        if isinstance(dim, Symbol):
            old, axis = self._carriers[dim]
            if isinstance(old.type, ListType):
                return self.cast(self.node("TensorListLength", self.values[old]), I64)
            return self.node(
                "GatherV2", self.node("Shape", self.values[old], out_type=I64), self.const(axis), self.const(0)
            )
        if not isinstance(dim, Call):
            products: list[list[Dim]] = [[*term] if n == 1 and term else [n, *term] for term, n in dim.terms.items()]
            return self._folded("AddV2", [self._folded("Mul", list(map(self.dim, factors))) for factors in products])
        arguments = list(map(self.dim, dim.arguments))
        if dim.function == "nonzero":
            return self.cast(self.node("NotEqual", arguments[0], self.dim(0)), I64)
        if dim.function == "wrap":
            return self.cast(self.cast(arguments[0], I32 if dim.arguments[1] == 32 else I64), I64)
        if dim.function == "broadcast":
            vectors = [self.node("Pack", [extent]) for extent in arguments]
            return self.node("Reshape", self._folded("BroadcastArgs", vectors), self.const([]))
        if dim.function == "floordiv" and not isinstance(divisor := dim.arguments[1], int):
            arguments[1] = self.dim(divisor + 1 - dims.nonzero(divisor))  # TensorFlow's would fail on zero
        return self.node({"floordiv": "FloorDiv", "min": "Minimum", "max": "Maximum"}[dim.function], *arguments)

    def _folded(self, op_type: str, values: Sequence[Value]) -> Value:
        return functools.reduce(functools.partial(self.node, op_type), values)

    def vector(self, items: Iterable[Dim], dtype: DType = I64) -> Value:
        listed = [-1 if item is DYNAMIC else item for item in items]
        if all(isinstance(item, int) for item in listed):
            return self.const(listed, dtype)
        return self.cast(self.node("Pack", list(map(self.dim, listed))), dtype)

    def index(self, dim: Dim) -> Value:
        return self.cast(self.dim(dim), I32)

    def reshape(self, x: Value, shape: Iterable[Dim]) -> Value:
        return self.node("Reshape", x, self.vector(shape))

    def run(self, region: Region) -> list[Value]:
        """Raise the operations of `region`, and give what it yields."""
        for op in body_of(region):
            self.location = op.location._replace(op_type="")
            self.define(op.results, self._raised(op, [self.values[x] for x in op.operands]), op.binds)
        return [self.values[x] for x in region.terminator.operands]

    def _raised(self, op: Operation, operands: list[Value]) -> list[Value]:
        if op.kind is READ_DIM:
            self._dims[op.binds[0]] = self.cast(operands[0], I64)
            return []
        if op.kind in (WHILE, CASE):
            return self._control(op, operands)
        if op.kind is HOST_CALL:
            return self._host(op, operands, op.attrs)
        result = RAISINGS[op.kind](self, op, *operands, **op.attrs)
        return [] if result is None else [result]

    def _control(self, op: Operation, operands: list[Value]) -> list[Value]:
        """Each region becomes a function, which takes as arguments the values and the symbols that it used to see."""
        inner = [nested for region in op.regions for nested in region]
        own = {argument for region in op.regions for argument in region.arguments}
        captured = [x for x in captured_by(inner) if x not in own]
        bound = {DYNAMIC, *(symbol for nested in op.walk() for symbol in nested.binds)}
        types = [x.type for nested in op.walk() for x in (*nested.operands, *nested.results)]
        used = symbols_used_by(inner).union(*(dims.symbols_of(dim) for type_ in types for dim in type_.dims()))
        symbols = sorted(used - bound, key=lambda symbol: symbol.serial)
        outer = [*(self.values[x] for x in captured), *map(self.dim, symbols)]

        def function(region: Region, name: str, *, hands_on: bool = False) -> FunctionRef:
            given = [*region.arguments, *captured]
            r = Raiser(self._module, [*(x.type for x in given), *(_DIM for _ in symbols)])
            r.define(given, r.region.arguments[: len(given)], op.binds)
            r._dims.update(zip(symbols, r.region.arguments[len(given) :]))
            r.create(RETURN, [*r.run(region), *(r.region.arguments[len(region.arguments) :] if hands_on else ())])
            return FunctionRef(self._module.add(Function(name, r.region, private=True)).name)

        if op.kind is WHILE:
            condition, body = function(op.regions[0], "condition"), function(op.regions[1], "body", hands_on=True)
            return self.results("While", [*operands, *outer], cond=condition, body=body)[: len(operands)]
        branches = tuple(function(region, "branch") for region in op.regions)
        return self.results(
            "Case", operands[0], outer, branches=branches, Tout=tuple(dtypes.element_of(y.type) for y in op.results)
        )

    def _host(self, op: Operation, operands: list[Value], attrs: dict[str, Any]) -> list[Value]:
        match attrs["handler"]:
            case "opaque":
                types = [tensorflow_type(y.type) for y in op.results]
                return self.create(tf_kind(attrs["op"]), operands, types, dict(attrs["options"])).results
            case "identity" if operands:
                return [self.node("Identity", x) for x in operands]
            case "factorize":
                return self._factorized(attrs["routine"], operands, **attrs["options"])[: len(op.results)]
        raise UnimplementedError(
            "a function with gradients or a vectorised map can be exported only if all its ranks and axes are known "
            "while it is traced, and this op's are not; see gk.ops.ensure_shape",
            op.location,
        )

    def _factorized(self, routine: str, operands: list[Value], full: bool = False, vectors: bool = True) -> list[Value]:
        match routine:
            case "least_squares":
                return self.results("MatrixSolveLs", *operands, self.const(0, F64), fast=False)
            case "svd":
                return self.results("Svd", *operands, full_matrices=full, compute_uv=vectors)
            case "qr":
                return self.results("Qr", *operands, full_matrices=full)
        return self.results(_FACTORIZATIONS[routine], *operands)
