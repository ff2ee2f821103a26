"""The `gk` ops. Lowering carries them over to the primitives, where `apply-transforms` does what they ask."""

from __future__ import annotations

from graphkiln.dialects import gk
from graphkiln.dialects.prim import folding
from graphkiln.dialects.prim.control import YIELD
from graphkiln.dialects.prim.shape_builder import with_symbols
from graphkiln.dialects.tf.lowering.registry import TfBuilder, lowers
from graphkiln.ir.attributes import FunctionRef
from graphkiln.ir.core import Region, Value
from graphkiln.ir.dims import DYNAMIC, Symbol, symbols_of
from graphkiln.ir.types import TensorType

_RULES_FOR_ANY_RANK = frozenset({"StopGradient", "PreventGradient", "EagerPyFunc", "PyFunc", "PyFuncStateless"})


@lowers(gk.WATCH.name)
def watch(b: TfBuilder, x: Value) -> Value:
    return b.create(gk.WATCH, [x], [x.type], dict(b.op.attrs)).result


@lowers(gk.GRADIENTS.name)
def gradients(b: TfBuilder, *operands: Value, ys: int) -> list[Value]:
    sources = operands[2 * ys :][: len(b.op.results)]
    return b.create(gk.GRADIENTS, operands, [x.type for x in sources], dict(b.op.attrs)).results


@lowers(gk.CUSTOM_GRADIENT.name)
def custom_gradient(b: TfBuilder, *operands: Value, targets: int, rule: str = "") -> list[Value]:
    """An op with an unranked operand is compiled later, and meets its rule then."""
    outputs = list(operands[: len(b.op.results)])
    inputs = operands[len(outputs) :][:targets]
    is_unranked = any(isinstance(x.type, TensorType) and x.type.shape is None for x in operands)
    is_constant = all(folding.unbroadcast_constant(x) is not None for x in (*inputs, *outputs))
    if is_constant or (is_unranked and rule and rule not in _RULES_FOR_ANY_RANK):
        return outputs
    return b.create(gk.CUSTOM_GRADIENT, operands, [x.type for x in outputs], dict(b.op.attrs)).results


@lowers(gk.MAP.name)
def map_rows(b: TfBuilder, *operands: Value, body: FunctionRef, rows: int) -> list[Value]:
    tensors = [b.require_rank(x, at_least=1, what="elems") for x in operands[:rows]]
    (count,) = b.broadcast_shapes(*(x.shape[:1] for x in tensors))
    tensors = [b.broadcast(x, (count, *x.shape[1:])) for x in tensors]
    region = Region(TensorType(x.shape[1:], x.dtype) for x in tensors)
    with b.inside(region):
        results = b.create(YIELD, b.call(body, [*region.arguments, *operands[rows:]])).operands
    inner = {symbol for op in region for symbol in op.binds}
    types = [
        TensorType((count, *(n if inner.isdisjoint(symbols_of(n)) else DYNAMIC for n in y.shape)), y.dtype)
        for y in results
    ]
    binds: list[Symbol] = []
    return b.create(gk.MAPPED, tensors, with_symbols(types, binds), {"binds": tuple(binds)}, [region]).results


@lowers(gk.OPAQUE.name)
def opaque(b: TfBuilder, *operands: Value) -> list[Value]:
    return b.host("opaque", operands, [result.type for result in b.op.results], **b.op.attrs)
