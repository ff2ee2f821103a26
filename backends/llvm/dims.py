"""Computes symbolic dims as 64-bit integers."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable
from typing import Any

from graphkiln.backends.llvm.arithmetic import integer_op
from graphkiln.backends.llvm.code import Function
from graphkiln.backends.llvm.values import Val
from graphkiln.ir.dims import Atom, Call, Dim, Expr, atoms_of, bounds, known_le, terms_of
from graphkiln.ir.errors import InternalError

_GREATEST = (1 << 63) - 1
_LARGEST_TRUSTED_TERM = 2.0**100
"""Below it, rounding to a double errs by far less than wrapping around does."""


def emit_dim(f: Function, dim: Dim) -> Val:
    """The value of `dim`. Each of its symbols must be in `f.known`."""
    if not isinstance(dim, Expr):
        return f.const(dim)
    if dim not in f.known:
        if isinstance(dim, Call):
            f.known[dim] = _emit_call(f, dim, functools.partial(emit_dim, f))
        elif isinstance(dim, Atom):
            raise InternalError(f"the symbol {dim} has no value in {f.name}")
        else:
            f.known[dim] = _emit_polynomial(f, dim)
    return f.known[dim]


def emit_size(f: Function, dim: Dim, each: Callable[[Iterable[Any]], Iterable[Any]] = iter) -> Val:
    """As `emit_dim`, but it saturates, so that a size which is not checked yet cannot pass for a small one.

    The terms of a sum are visited through `each`.
    """
    if not isinstance(dim, Expr):
        return f.const(max(~_GREATEST, min(dim, _GREATEST)))
    if dim not in f.known and isinstance(dim, Call):
        f.known[dim] = _emit_call(f, dim, lambda argument: emit_size(f, argument, each))
    if dim in f.known or isinstance(dim, Atom):
        return emit_dim(f, dim)
    # The same sum in doubles tells whether it has wrapped around, and which way.
    wrapped, estimate, is_trusted = f.const(0), f.const(-0.0, "double"), f.const(1, "i1")
    for term, k in each(dim.terms.items()):
        factors = [emit_size(f, atom, each) for atom in term]
        wrapped += math.prod(factors, start=f.const(k))
        doubles = (factor.convert("sitofp", "double") for factor in factors)
        estimate += (rounded := math.prod(doubles, start=f.const(max(-(1 << 128), min(k, 1 << 128)), "double")))
        if len(dim.terms) > 1 and (len(term) > 1 or abs(k) >> 32):
            is_trusted &= abs(rounded) < _LARGEST_TRUSTED_TERM
    is_exact = is_trusted & (abs(estimate - wrapped.convert("sitofp", "double")) < 2.0**63)
    f.known[dim] = is_exact.select(wrapped, (estimate < 0).select(~_GREATEST, _GREATEST))
    return f.known[dim]


def _emit_polynomial(f: Function, dim: Dim) -> Val:
    terms = [(term, factor) for term, factor in terms_of(dim).items() if term]
    # Older atoms belong to outer loops. Adding them first leaves partial sums that are loop invariant.
    terms.sort(key=lambda item: item[0][-1].serial)
    products = [functools.reduce(Val.__mul__, (emit_dim(f, atom) for atom in term), f.const(k)) for term, k in terms]
    products.sort(key=lambda product: product.lanes)
    return functools.reduce(Val.__add__, products) + terms_of(dim).get((), 0)


def _emit_call(f: Function, call: Call, emit: Callable[[Dim], Val]) -> Val:
    if call.function == "wrap":  # its sum is meant to wrap around
        inner, bits = call.arguments
        for atom in atoms_of(inner):
            emit(atom)
        return _emit_polynomial(f, inner).resize(f"i{bits}", signed=True).resize("i64", signed=True)
    values = list(map(emit, call.arguments))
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
