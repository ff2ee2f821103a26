"""Computes symbolic dims as 64-bit integers."""

from __future__ import annotations

import functools

from graphkiln.backends.llvm.arithmetic import integer_op
from graphkiln.backends.llvm.code import Function
from graphkiln.backends.llvm.values import Val
from graphkiln.ir.dims import Atom, Call, Dim, Expr, bounds, known_le
from graphkiln.ir.errors import InternalError


def emit_dim(f: Function, dim: Dim) -> Val:
    """The value of `dim`. Each of its symbols must be in `f.known`."""
    if not isinstance(dim, Expr):
        return f.const(dim)
    if dim not in f.known:
        if isinstance(dim, Call):
            f.known[dim] = _emit_call(f, dim)
        elif isinstance(dim, Atom):
            raise InternalError(f"the symbol {dim} has no value in {f.name}")
        else:
            f.known[dim] = _emit_polynomial(f, dim)
    return f.known[dim]


def _emit_polynomial(f: Function, dim: Expr) -> Val:
    terms = [(term, factor) for term, factor in dim.terms.items() if term]
    # Older atoms belong to outer loops. Adding them first leaves partial sums that are loop invariant.
    terms.sort(key=lambda item: item[0][-1].serial)
    products = [functools.reduce(Val.__mul__, (emit_dim(f, atom) for atom in term), f.const(k)) for term, k in terms]
    products.sort(key=lambda product: product.lanes)
    return functools.reduce(Val.__add__, products) + dim.terms.get((), 0)


def _emit_call(f: Function, call: Call) -> Val:
    values = [emit_dim(f, argument) for argument in call.arguments]
    match call.function:
        case "min":
            return values[0].min(values[1])
        case "max":
            return values[0].max(values[1])
        case "nonzero":
            return values[0].ne(0).convert("zext", "i64")
        case "broadcast":
            return functools.reduce(lambda a, b: a.eq(1).select(b, a), values)
    (top, bottom), (a, b) = call.arguments, values
    if bounds(bottom)[0] < 0:
        return integer_op("floor_div", a, b, signed=True)
    if known_le(0, top):
        return a // b.max(1)
    sign = a.binary("ashr", 63)
    return ((a ^ sign) // b.max(1)) ^ sign
