"""What tells one trace of a function from another, and how a call's arguments become the tensors that a trace takes."""

from __future__ import annotations

import inspect
import types
import weakref
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from graphkiln._spec import TensorSpec, TypeSpec
from graphkiln._tracing import nest
from graphkiln._tracing.composite_specs import CompositeSpec, OptionalSpec, spec_of_value
from graphkiln._tracing.errors import misuse
from graphkiln._tracing.operands.operand import Operand
from graphkiln._tracing.variable import Variable

_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
_BY_VALUE = (int, str, bytes, bool)


class Parameters:
    """Spells every call of a Python function one way: by position where it can be, and with the defaults filled in."""

    def __init__(self, function: Callable[..., Any], name: str) -> None:
        try:
            self._signature = inspect.signature(function)
        except (TypeError, ValueError):  # some built-ins have none
            self._signature = inspect.signature(lambda *args, **kwargs: None)
        every = self._signature.parameters.values()
        self._name = name
        self._positional = [p.name for p in every if p.kind in _POSITIONAL]
        self._rest = next((p.name for p in every if p.kind is p.VAR_POSITIONAL), None)
        self._defaults = {p.name: p.default for p in every if p.default is not p.empty}
        self._layouts: dict[tuple[Any, ...], tuple[list[str], list[str]]] = {}
        self.is_needy = any(p.default is p.empty and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD) for p in every)
        self.arity = -1 if any(p.kind is p.KEYWORD_ONLY for p in every) else len(self._positional)
        """A call with this many arguments and no keywords is spelled that way already."""

    def bind(self, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        """The positional arguments, then a `Keywords` if there are others."""
        positional, named = self._layouts.get(spelling := (len(args), *kwargs)) or self._layout(spelling)
        known = self._defaults | kwargs
        values = (*args, *[known[name] for name in positional])
        return (*values, Keywords({name: known[name] for name in named})) if named else values

    def _layout(self, spelling: tuple[Any, ...]) -> tuple[list[str], list[str]]:
        """The parameters that come after so many positional arguments, given these keywords."""
        count, *keywords = spelling
        try:
            bound = self._signature.bind(*range(count), **dict.fromkeys(keywords))
        except TypeError as error:
            raise misuse(f"the call does not fit {self._name}{self._signature}: {error}") from None
        bound.apply_defaults()
        self._layouts[spelling] = self._positional[count:], list(bound.kwargs)
        return self._layouts[spelling]

    def given(self, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[int | str, Any]:
        """Only what a call spells out, by position where it has one."""
        found: dict[int | str, Any] = dict(enumerate(args))
        for name, value in kwargs.items():
            if self.place_of(name) in found:
                raise misuse(f"{self._name} got two values for the argument '{name}'")
            found[self.place_of(name)] = value
        return found

    def place_of(self, name: str) -> int | str:
        return self._positional.index(name) if name in self._positional else name

    def name_at(self, position: int) -> str:
        extra = position - len(self._positional)
        return self._positional[position] if extra < 0 else f"{self._rest or 'args'}_{extra}"

    def names(self, structures: Sequence[nest.Structure]) -> Iterator[tuple[str, str]]:
        """For each leaf of these arguments, the parameter that it belongs to, and its whole path."""
        for position, structure in enumerate(structures):
            if structure is not None and structure.kind is Keywords:
                named = list(zip(structure.labels, structure.children))
            else:
                named = [(self.name_at(position), structure)]
            yield from ((name, path) for name, child in named for path in nest.paths(child, name))


class Keywords(dict[str, Any]):
    """The arguments that can be given only by name."""


def spelled_out(values: Sequence[Any]) -> tuple[Sequence[Any], dict[str, Any]]:
    return (values[:-1], dict(values[-1])) if values and type(values[-1]) is Keywords else (values, {})


@dataclass(frozen=True)
class Fixed:
    """An argument that is part of the trace rather than an input of it. `key` holds objects only weakly if it can."""

    key: Hashable
    value: Any = field(compare=False)
    """A number or a string itself; for anything else, the name of its type."""

    @staticmethod
    def of(value: Any) -> Fixed:
        plain = isinstance(value, (*_BY_VALUE, float))
        return Fixed(fixed_key(value), value if plain else f"<{type(value).__name__}>")

    @property
    def is_dead(self) -> bool:
        parts = self.key if isinstance(self.key, tuple) else ()
        return any(isinstance(part, weakref.ref) and part() is None for part in parts)

    def __repr__(self) -> str:
        return repr(self.value)


class _ByIdentity:
    def __init__(self, value: Any) -> None:
        self._value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _ByIdentity) and self._value is other._value

    def __hash__(self) -> int:
        return id(self._value)


def fixed_key(value: Any) -> Hashable:
    kind: Any = type(value)
    if kind in _BY_VALUE:
        return kind, value
    if kind is float:
        return kind, value.hex()  # so that NaN is itself, and 0.0 is not -0.0
    if isinstance(value, Variable):
        return kind, value._key
    if isinstance(value, set | frozenset):
        return kind, frozenset(value)
    if kind is types.MethodType:
        return kind, value.__func__, fixed_key(value.__self__)
    if kind is slice:
        return kind, *map(fixed_key, (value.start, value.stop, value.step))
    try:
        hash(value)
    except TypeError:
        return kind, _ByIdentity(value)
    by_identity = kind.__hash__ is object.__hash__ and hasattr(kind, "__weakref__")
    return kind, weakref.ref(value) if by_identity else value


def is_tensor(leaf: Any) -> bool:
    """Whether an argument is an input of the trace. A Python number is not: it is fixed in it."""
    if isinstance(leaf, Operand):
        return not isinstance(leaf, Variable)
    return type(leaf) in nest.COMPOSITES or (hasattr(leaf, "__array__") and not isinstance(leaf, type | str | bytes))


def key_of(values: Sequence[Any], tensors: list[Any]) -> list[Hashable]:
    """Equal for calls that one trace is sure to serve. Their tensors are added to `tensors`."""
    key: list[Any] = []
    for value in values:
        if type(value) is np.ndarray:
            key.append((value.dtype, value.shape))
            tensors.append(value)
        elif type(value) in _BY_VALUE:
            key.append((type(value), value))
        elif type(value) is float:
            key.append((float, value.hex()))
        elif isinstance(value, np.number):
            key.append((value.dtype, ()))
            tensors.append(np.asarray(value))
        elif (parts := nest.split(value)) is None:
            if not is_tensor(value):
                key.append(fixed_key(value))
                continue
            key.append(spec := spec_of_value(value))
            tensors += spec._split(value) if isinstance(spec, CompositeSpec) else [value]
        else:
            key.append((type(value), parts[0], *key_of(list(parts[1]), tensors)))
    return key


class Pattern(NamedTuple):
    """The arguments of a trace: a structure for each, and the leaves of them all."""

    structures: tuple[nest.Structure, ...]
    leaves: tuple[TypeSpec | Fixed, ...]

    @staticmethod
    def of(values: Sequence[Any]) -> Pattern:
        leaves: list[Any] = []
        structures = tuple(nest.take_leaves(value, leaves) for value in values)
        described = (
            x if isinstance(x, TypeSpec) else spec_of_value(x) if is_tensor(x) else Fixed.of(x) for x in leaves
        )
        return Pattern(structures, tuple(described))

    def fits_within(self, other: Pattern) -> bool:
        pairs = zip(self.leaves, other.leaves)
        return self.structures == other.structures and all(
            a.is_subtype_of(b) if isinstance(a, TypeSpec) and isinstance(b, TypeSpec) else a == b for a, b in pairs
        )

    def joined(self, other: Pattern) -> Pattern:
        """The most specific pattern that covers both; this one, if there is none."""
        leaves = [
            a.most_specific_common_supertype([b])
            if isinstance(a, TypeSpec) and isinstance(b, TypeSpec)
            else a
            if a == b
            else None
            for a, b in zip(self.leaves, other.leaves)
        ]
        found = tuple(leaf for leaf in leaves if leaf is not None)
        return (
            Pattern(self.structures, found)
            if self.structures == other.structures and len(found) == len(leaves)
            else self
        )

    def take(self, values: Sequence[Any], tensors: list[Any], name_at: Callable[[int], str]) -> None:
        """Add the tensors of `values` to `tensors`. Their dtypes and shapes are checked later."""
        leaves = iter(self.leaves)
        for position, (structure, value) in enumerate(zip(self.structures, values)):
            try:
                _take(structure, leaves, value, tensors)
            except _Misfit as misfit:
                problem, path = misfit.args
                raise misuse(f"the argument '{name_at(position)}{path}' {problem}") from None


class _Misfit(Exception):
    """Its arguments are what is wrong, and where."""


def _take(structure: nest.Structure, leaves: Iterator[TypeSpec | Fixed], value: Any, tensors: list[Any]) -> None:
    if structure is None:
        if type(leaf := next(leaves)) is TensorSpec:
            tensors.append(value)
        elif isinstance(leaf, CompositeSpec):
            value = leaf.adopt(value) if isinstance(leaf, OptionalSpec) else value
            if not leaf.is_compatible_with(value):
                found = spec_of_value(value) if is_tensor(value) else type(value).__name__
                raise _Misfit(f"must fit {leaf}, got {found}", "")
            tensors += leaf._split(value)
        elif not isinstance(value, Fixed) and (is_tensor(value) or Fixed.of(value) != leaf):
            raise _Misfit(
                f"was fixed as {leaf} when the function was traced, got {value!r}; trace it again for that", ""
            )
        return
    labels, children = nest.split(value) or (None, None)
    items = list(children or ())
    if children is None or not nest.same_level(structure, type(value), labels, len(items)):
        found = nest.describe(nest.flatten(value, composites=False)[1])
        raise _Misfit(f"must have the structure {nest.describe(structure)}, got {found}", "")
    for position, (child, item) in enumerate(zip(structure.children, items)):
        try:
            _take(child, leaves, item, tensors)
        except _Misfit as misfit:
            raise _Misfit(misfit.args[0], nest.step(structure, position) + misfit.args[1]) from None
