"""Symbolic integers, used for tensor extents and for the indices inside kernels.

A `Dim` is an `int` or an `Expr`: a polynomial with integer coefficients over atoms. An atom is a `Symbol` or a
`Call` (floor division, min, max, ...) that could not be simplified. Polynomials are kept in normal form, so `==`
says "equal for every value of the symbols"; `!=` says only "not known to be equal".

`a % b` is stored as `a - b * (a // b)`. Splitting a flat index into coordinates and flattening it again then cancels
by plain polynomial arithmetic, with no rule of its own.

No query searches without a limit: past it, the answer is "not known". Builders give a symbol of its own to an extent
that `is_intricate`, so expressions do not grow with the graph either.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TypeAlias, TypeGuard
from weakref import WeakValueDictionary

from graphkiln.ir.errors import ResourceExhaustedError

Dim: TypeAlias = "int | Expr"
Shape: TypeAlias = "tuple[Dim, ...]"
Monomial: TypeAlias = "tuple[Atom, ...]"
Bounds: TypeAlias = tuple[float, float]

_serials = itertools.count()
_NO_SYMBOLS: frozenset[Symbol] = frozenset()
_MOST_FACTORS = 1 << 16
"""In a product of polynomials, which could otherwise double with each op of a graph."""
_MOST_PLAIN_TERMS = 6
_LONGEST_PLAIN = 32
_MOST_STEPS_OF_A_PROOF = 48
_MOST_TERMS_IN_A_PROOF = 64


class Expr:
    """A polynomial that is not a plain integer. Build one with arithmetic on symbols."""

    __slots__ = ("__weakref__", "_hash", "_symbols", "terms")

    def __init__(self, terms: dict[Monomial, int]) -> None:
        self.terms = terms
        # Most polynomials are steps on the way to another, and need neither of these.
        self._symbols: frozenset[Symbol] | None = None
        self._hash: int | None = None

    @property
    def symbols(self) -> frozenset[Symbol]:
        if self._symbols is None:
            self._symbols = _NO_SYMBOLS.union(*[atom.symbols for term in self.terms for atom in term])
        return self._symbols

    def __hash__(self) -> int:
        if self._hash is None:
            self._hash = hash(frozenset(self.terms.items()))
        return self._hash

    def __eq__(self, other: object) -> bool:
        return type(other) is Expr and self.terms == other.terms

    def __add__(self, other: Dim, sign: int = 1) -> Dim:
        if not isinstance(other, Expr) and other == 0:
            return self
        terms = dict(self.terms)
        for term, factor in terms_of(other).items():
            terms[term] = terms.get(term, 0) + sign * factor
        return from_terms(terms)

    def __mul__(self, other: Dim) -> Dim:
        if not isinstance(other, Expr):
            return self if other == 1 else from_terms({term: k * int(other) for term, k in self.terms.items()})
        if _factors_in_product(self, other) > _MOST_FACTORS:
            raise ResourceExhaustedError(
                "a size depends on the unknown extents in too intricate a way; fix some of them with shapes="
            )
        terms: dict[Monomial, int] = {}
        for left, a in self.terms.items():
            for right, b in other.terms.items():
                term = tuple(sorted(left + right, key=_serial)) if left and right else left or right
                terms[term] = terms.get(term, 0) + a * b
        return from_terms(terms)

    def __radd__(self, other: int) -> Dim:
        return self + other

    def __rmul__(self, other: int) -> Dim:
        return self * other

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self.__add__(other, -1)

    def __rsub__(self, other: int) -> Dim:
        return -self + other

    def __floordiv__(self, other: Dim) -> Dim:
        return floordiv(self, other)

    def __rfloordiv__(self, other: int) -> Dim:
        return floordiv(other, self)

    def __mod__(self, other: Dim) -> Dim:
        return self - other * floordiv(self, other)

    def __rmod__(self, other: int) -> Dim:
        return other - self * floordiv(other, self)

    def __repr__(self) -> str:
        return format_dim(self, repr)


class Atom(Expr):
    """A factor of a polynomial. Atoms are compared by identity."""

    __slots__ = ("bounds", "length", "serial")

    def __init__(self, symbols: frozenset[Symbol], bounds: Bounds) -> None:
        self.serial = next(_serials)
        self.terms = {(self,): 1}
        self._symbols = symbols
        self.bounds = bounds
        self.length = 1

    def __hash__(self) -> int:
        return self.serial

    def __eq__(self, other: object) -> bool:
        return self is other


class Symbol(Atom):
    """An integer known only at run time: never negative unless `signed`, and below `extent` if it has one."""

    __slots__ = ("extent", "name")

    def __init__(self, name: str = "s", *, signed: bool = False, extent: Dim | None = None) -> None:
        high = math.inf if extent is None else max(bounds(extent)[1] - 1, 0)
        super().__init__(_NO_SYMBOLS, (-math.inf if signed else 0, high))
        self._symbols = frozenset((self,))
        self.name = name
        self.extent = extent

    @property
    def signed(self) -> bool:
        return self.bounds[0] < 0

    def __repr__(self) -> str:
        return self.name


class Call(Atom):
    """One of `FUNCTIONS` applied to dims. Equal calls are one object."""

    __slots__ = ("arguments", "function")

    def __init__(self, function: str, arguments: Shape, bounds: Bounds) -> None:
        super().__init__(_NO_SYMBOLS.union(*map(symbols_of, arguments)), bounds)
        self.function = function
        self.arguments = arguments
        self.length += sum(map(length_of, arguments))

    def __repr__(self) -> str:
        # Calls share their arguments, so spelling a nest out in full could take exponential space.
        shown = (format_dim(a, lambda atom: atom.name if isinstance(atom, Symbol) else "...") for a in self.arguments)
        return f"{self.function}({', '.join(shown)})"


def length_of(dim: Dim) -> int:
    """How many atoms it has when it is written out, with the arguments of its calls."""
    return sum([atom.length for term in terms_of(dim) for atom in term])


def is_intricate(dim: Dim) -> bool:
    """Whether it is too long to build on."""
    return isinstance(dim, Expr) and (len(dim.terms) > _MOST_PLAIN_TERMS or length_of(dim) > _LONGEST_PLAIN)


def _factors_in_product(a: Expr, b: Expr) -> int:
    return sum(map(len, a.terms)) * len(b.terms) + sum(map(len, b.terms)) * len(a.terms)


def _serial(atom: Atom) -> int:
    return atom.serial


def terms_of(dim: Dim) -> Mapping[Monomial, int]:
    """The coefficient of each product of atoms; the constant is under `()`."""
    return dim.terms if isinstance(dim, Expr) else {(): int(dim)}


def from_terms(terms: Mapping[Monomial, int]) -> Dim:
    """The inverse of `terms_of`."""
    kept = {term: factor for term, factor in terms.items() if factor}
    if len(kept) > 1:
        return Expr(kept)
    for term, factor in kept.items():
        if not term:
            return factor
        return term[0] if len(term) == 1 and factor == 1 else Expr(kept)
    return 0


def symbols_of(dim: Dim) -> frozenset[Symbol]:
    return dim.symbols if isinstance(dim, Expr) else _NO_SYMBOLS


def atoms_of(dim: Dim) -> Iterator[Atom]:
    """The outermost atoms, in a repeatable order."""
    return (atom for term in terms_of(dim) for atom in term)


def product(dims: Iterable[Dim]) -> Dim:
    result: Dim = 1
    for dim in dims:
        result = result * dim
    return result


def total(dims: Iterable[Dim]) -> Dim:
    terms: dict[Monomial, int] = {}
    for dim in dims:
        for term, factor in terms_of(dim).items():
            terms[term] = terms.get(term, 0) + factor
    return from_terms(terms)


def bounds(dim: Dim) -> Bounds:
    """The least and greatest values that `dim` could take, by interval arithmetic."""
    if not isinstance(dim, Expr):
        return dim, dim
    if isinstance(dim, Atom):
        return dim.bounds
    least: float = 0
    most: float = 0
    for term, factor in dim.terms.items():
        low: float = factor
        high: float = factor
        for atom in term:
            corners = [a * b if a and b else 0 for a in (low, high) for b in atom.bounds]
            low, high = min(corners), max(corners)
        least, most = least + low, most + high
    return least, most


def known_le(a: Dim, b: Dim) -> bool:
    """Whether a short search shows that `a <= b` for every value of the symbols."""
    if isinstance(a, int) and isinstance(b, int):
        return a <= b
    gaps = [b - a]
    for _ in range(_MOST_STEPS_OF_A_PROOF):
        if bounds(gap := gaps.pop())[0] >= 0:
            return True
        gaps += reversed(_smaller_gaps(gap))
        if not gaps:
            break
    return False


def _smaller_gaps(gap: Dim) -> list[Dim]:
    """Replaces one atom by each limit of its own that can only shrink the gap."""
    for atom in atoms_of(gap) if len(terms_of(gap)) <= _MOST_TERMS_IN_A_PROOF else ():
        limits: Shape = ()
        if isinstance(atom, Symbol) and atom.extent is not None:
            slope = linear_coefficient(gap, atom)
            limits = (atom.extent - 1,) if slope is not None and bounds(slope)[1] <= 0 else ()
        elif isinstance(atom, Call) and atom.function in ("min", "max"):
            slope = linear_coefficient(gap, atom)
            limits = atom.arguments if isinstance(slope, int) and (slope < 0) == (atom.function == "min") else ()
        if limits and slope is not None:
            return [gap + slope * (limit - atom) for limit in limits]
    return []


def linear_coefficient(dim: Dim, atom: Atom) -> Dim | None:
    """The `c` for which `dim = c * atom + rest`, or None if `atom` is squared or, being a symbol, is inside a call."""
    slope: dict[Monomial, int] = {}
    for term, factor in terms_of(dim).items():
        others = tuple(other for other in term if other is not atom)
        if len(term) - len(others) > 1 or any(atom in other.symbols for other in others):
            return None
        if len(others) < len(term):
            slope[others] = factor
    return from_terms(slope)


_calls: WeakValueDictionary[tuple[str, object], Call] = WeakValueDictionary()


def _call(function: str, arguments: Shape, limits: Bounds, *, commutes: bool = False) -> Call:
    key = (function, frozenset(arguments) if commutes else arguments)
    return _calls.get(key) or _calls.setdefault(key, Call(function, arguments, limits))


def floordiv(a: Dim, b: Dim) -> Dim:
    """`a // b`. Division by zero gives an unspecified number and never traps."""
    if b == 0:
        return 0
    if isinstance(a, int) and isinstance(b, int):
        return a // b
    if a == b:
        return 1
    whole, rest = _divide_terms(a, b)
    if rest == 0 or (known_le(0, rest) and known_le(rest + 1, b)):
        return whole
    if not (isinstance(b, int) and b > 0):
        natural = known_le(0, rest) and known_le(0, b)
        return whole + _call("floordiv", (rest, b), (0, bounds(rest)[1]) if natural else (-math.inf, math.inf))
    for common in sorted({math.gcd(factor, b) for factor in terms_of(rest).values()} - {1}, reverse=True):
        # (g*q + r) // (g*c) = q // c when 0 <= r < g.
        coarse, fine = _divide_terms(rest, common)
        if known_le(0, fine) and known_le(fine, common - 1):
            return whole + floordiv(coarse, b // common)
    offset = terms_of(rest).get((), 0)
    inner = rest - offset
    if isinstance(inner, Call) and inner.function == "floordiv":
        numerator, divisor = inner.arguments
        if isinstance(divisor, int) and divisor > 0:
            return whole + floordiv(numerator + offset * divisor, divisor * b)
    low, high = (limit if math.isinf(limit) else limit // b for limit in bounds(rest))
    return whole + _call("floordiv", (rest, b), (low, high))


def _divide_terms(a: Dim, b: Dim) -> tuple[Dim, Dim]:
    """Split `a` into `whole * b + rest`, taking the terms that `b` divides."""
    if len(terms_of(b)) != 1:
        return 0, a
    ((divisor, scale),) = terms_of(b).items()
    whole: dict[Monomial, int] = {}
    rest: dict[Monomial, int] = {}
    for term, factor in terms_of(a).items():
        if not term and not divisor:
            whole[()], rest[()] = divmod(factor, scale)
        elif factor % scale == 0 and all(term.count(atom) >= divisor.count(atom) for atom in divisor):
            left = list(term)
            for atom in divisor:
                left.remove(atom)
            whole[tuple(left)] = factor // scale
        else:
            rest[term] = factor
    return from_terms(whole), from_terms(rest)


def ceildiv(a: Dim, b: Dim) -> Dim:
    """`a / b` rounded up, for a positive `b`."""
    return floordiv(a + b - 1, b)


def minimum(a: Dim, b: Dim) -> Dim:
    if (in_order := known_le(a, b)) or known_le(b, a):
        return a if in_order else b
    (a_low, a_high), (b_low, b_high) = bounds(a), bounds(b)
    return _call("min", (a, b), (min(a_low, b_low), min(a_high, b_high)), commutes=True)


def maximum(a: Dim, b: Dim) -> Dim:
    if (in_order := known_le(a, b)) or known_le(b, a):
        return b if in_order else a
    (a_low, a_high), (b_low, b_high) = bounds(a), bounds(b)
    return _call("max", (a, b), (max(a_low, b_low), max(a_high, b_high)), commutes=True)


def broadcast(*extents: Dim) -> Dim:
    """The extent that is not 1, or 1. The caller checks that there is at most one such value."""
    members: dict[Dim, None] = {}
    for extent in extents:
        nested = isinstance(extent, Call) and extent.function == "broadcast"
        members.update(dict.fromkeys(extent.arguments if isinstance(extent, Call) and nested else (extent,)))
    members.pop(1, None)
    for member in members:
        if isinstance(member, int) or len(members) == 1:
            return member
    return _call("broadcast", tuple(members), (0, math.inf), commutes=True) if members else 1


def nonzero(a: Dim) -> Dim:
    """1 if `a != 0`, else 0."""
    low, high = bounds(a)
    if low > 0 or high < 0 or a == 0:
        return int(a != 0)
    return a if (low, high) == (0, 1) else _call("nonzero", (a,), (0, 1))


def is_negative(a: Dim) -> Dim:
    """1 if `a < 0`, else 0."""
    return nonzero(minimum(a, 0)) if bounds(a)[1] >= 0 else 1


def wrap(a: Dim, bits: int) -> Dim:
    """The signed integer of `bits` bits that is congruent to `a`."""
    half = 1 << bits - 1
    low, high = bounds(a)
    if -half <= low and high < half:
        return a
    # Sums and products may wrap once, at the end.
    inner = {c: c.arguments[0] if is_wrap(c) and known_le(bits, c.arguments[1]) else c for c in atoms_of(a)}
    terms = terms_of(substitute(a, inner))
    reduced = from_terms({term: (factor + half) % (2 * half) - half for term, factor in terms.items()})
    return reduced if isinstance(reduced, int) else _call("wrap", (reduced, bits), (-half, half - 1))


def is_wrap(atom: Atom) -> TypeGuard[Call]:
    return isinstance(atom, Call) and atom.function == "wrap"


FUNCTIONS: dict[str, Callable[..., Dim]] = {
    "floordiv": floordiv,
    "min": minimum,
    "max": maximum,
    "broadcast": broadcast,
    "nonzero": nonzero,
    "wrap": wrap,
}


def substitute(dim: Dim, values: dict[Atom, Dim]) -> Dim:
    """Replace atoms and simplify. Calls met on the way are added to `values`, so shared ones are visited once."""
    if not isinstance(dim, Expr):
        return dim
    parts: list[Dim] = []
    for term, factor in dim.terms.items():
        part: Dim = factor
        for atom in term:
            if atom not in values and isinstance(atom, Call):
                values[atom] = FUNCTIONS[atom.function](*(substitute(a, values) for a in atom.arguments))
            part = part * values.get(atom, atom)
        parts.append(part)
    return total(parts)


def format_dim(dim: Dim, spell: Callable[[Atom], str]) -> str:
    """Text such as `2*a*b + c - 1`, in an order that depends only on how the atoms are spelled."""
    terms = [(sorted(map(spell, term)), factor) for term, factor in terms_of(dim).items()]
    text = ""
    for names, factor in sorted(terms, key=lambda term: (not term[0], term[0])):
        body = "*".join(names if names and abs(factor) == 1 else [str(abs(factor)), *names])
        text += (" - " if text else "-") + body if factor < 0 else (" + " if text else "") + body
    return text


class _Dynamic(Symbol):
    __slots__ = ()

    def __reduce__(self) -> str:
        return "DYNAMIC"  # it is compared by identity, so it must be itself after pickling


DYNAMIC: Symbol = _Dynamic("?")
"""An extent about which nothing is known. It stands only in types that do no symbolic reasoning."""
