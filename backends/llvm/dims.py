"""Computes symbolic dims as 64-bit integers."""

from __future__ import annotations

import functools
import math

from graphkiln.backends.llvm.arithmetic import integer_op
from graphkiln.backends.llvm.code import Function
from graphkiln.backends.llvm.values import Val
from graphkiln.ir.dims import Atom, Call, Dim, Expr, atoms_of, bounds, known_le, terms_of
from graphkiln.ir.errors import InternalError

_GREATEST = (1 << 63) - 1
_LARGEST_TRUSTED_TERM = 2.0**100
"""Below it, rounding to a double errs by far less than wrapping around does."""


def emit_dim(f: Function, dim: Dim, *, saturating: bool = False) -> Val:
    """The value of `dim`. Each of its symbols must be in `f.known`.

    Sizes that are not checked yet must be `saturating`, or one that wraps around could pass for a small one.
    """
    if not isinstance(dim, Expr):
        return f.const(max(~_GREATEST, min(dim, _GREATEST)) if saturating else dim)
    if dim not in f.known:
        if isinstance(dim, Call):
            f.known[dim] = _emit_call(f, dim, saturating)
        elif isinstance(dim, Atom):
            raise InternalError(f"the symbol {dim} has no value in {f.name}")
        elif saturating:
            atoms = {atom: emit_dim(f, atom, saturating=True) for atom in atoms_of(dim)}
            f.known[dim] = _saturated(_emit_polynomial(f, dim), dim, atoms)
        else:
            f.known[dim] = _emit_polynomial(f, dim)
    return f.known[dim]


def _emit_polynomial(f: Function, dim: Dim) -> Val:
    terms = [(term, factor) for term, factor in terms_of(dim).items() if term]
    # Older atoms belong to outer loops. Adding them first leaves partial sums that are loop invariant.
    terms.sort(key=lambda item: item[0][-1].serial)
    products = [functools.reduce(Val.__mul__, (emit_dim(f, atom) for atom in term), f.const(k)) for term, k in terms]
    products.sort(key=lambda product: product.lanes)
    return functools.reduce(Val.__add__, products) + terms_of(dim).get((), 0)


def _saturated(wrapped: Val, dim: Expr, atoms: dict[Atom, Val]) -> Val:
    """The same sum in doubles tells whether it has wrapped around, and which way."""
    f, doubles = wrapped.f, {atom: value.convert("sitofp", "double") for atom, value in atoms.items()}
    factors = {term: f.const(max(-(1 << 128), min(k, 1 << 128)), "double") for term, k in dim.terms.items()}
    terms = [math.prod((doubles[atom] for atom in term), start=factor) for term, factor in factors.items()]
    estimate = functools.reduce(Val.__add__, terms)
    is_exact = (estimate - wrapped.convert("sitofp", "double")).intrinsic("fabs") < 2.0**63
    for term, (factors_of_term, k) in zip(terms, dim.terms.items()):
        if len(terms) > 1 and (len(factors_of_term) > 1 or abs(k) >> 32):
            is_exact &= term.intrinsic("fabs") < _LARGEST_TRUSTED_TERM
    return is_exact.select(wrapped, (estimate < 0).select(~_GREATEST, _GREATEST))


def _emit_call(f: Function, call: Call, saturating: bool) -> Val:
    if call.function == "wrap":
        inner, bits = call.arguments
        for atom in atoms_of(inner):
            emit_dim(f, atom, saturating=saturating)
        return _emit_polynomial(f, inner).resize(f"i{bits}", signed=True).resize("i64", signed=True)
    values = [emit_dim(f, argument, saturating=saturating) for argument in call.arguments]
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
