"""Takes apart and puts together nested tuples, lists, dicts and dataclasses."""

from __future__ import annotations

import dataclasses
import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from graphkiln._spec import TypeSpec


class Node(NamedTuple):
    """`labels` are a dict's keys in order, a dataclass's fields, or what a composite needs beside its parts."""

    kind: type
    labels: Any
    children: tuple[Structure, ...]


Structure: TypeAlias = "Node | None"
"""None is a leaf."""


class Composite(NamedTuple):
    """A kind of value that is made of tensors, such as a sparse tensor."""

    split: Callable[[Any], tuple[Hashable, list[Any]]]
    join: Callable[[Any, list[Any]], Any]


COMPOSITES: dict[type, Composite] = {}

PLAIN_LEAVES: set[type] = {np.ndarray, int, float, bool, str, bytes}


class _Keys(tuple[Any, ...]):
    """Sorted, so that the order of insertion makes no second trace. A dict is rebuilt in that order all the same."""

    inserted: tuple[Any, ...]
    factory: Any


def _keys_of(mapping: Mapping[Any, Any]) -> _Keys:
    try:
        keys = _Keys(sorted(mapping))
    except TypeError:
        keys = _Keys(sorted(mapping, key=repr))
    keys.inserted, keys.factory = tuple(mapping), getattr(mapping, "default_factory", None)
    return keys


def split(item: Any, *, composites: bool = False) -> tuple[Any, Iterable[Any]] | None:
    """The labels and the children of a container; None for a leaf. `None` itself is a container of nothing."""
    if isinstance(item, tuple | list):
        return None, item
    if item is None:
        return None, ()
    if isinstance(item, Mapping):
        return (keys := _keys_of(item)), [item[key] for key in keys]
    if type(item) in COMPOSITES:
        return COMPOSITES[type(item)].split(item) if composites else None
    if hasattr(type(item), "__dataclass_fields__") and not isinstance(item, TypeSpec):
        names = tuple(field.name for field in dataclasses.fields(item) if hasattr(item, field.name))
        return names, [getattr(item, name) for name in names]
    return None


def take_leaves(item: Any, leaves: list[Any], composites: bool = False) -> Structure:
    """The structure of `item`, whose leaves are added to `leaves`."""
    if type(item) in PLAIN_LEAVES or (parts := split(item, composites=composites)) is None:
        leaves.append(item)
        return None
    return Node(type(item), parts[0], tuple([take_leaves(child, leaves, composites) for child in parts[1]]))


def flatten(item: Any, *, composites: bool = True) -> tuple[list[Any], Structure]:
    leaves: list[Any] = []
    return leaves, take_leaves(item, leaves, composites)


def rebuild(structure: Structure, leaves: Iterable[Any]) -> Any:
    return _rebuilt(structure, iter(leaves))


def _rebuilt(structure: Structure, leaves: Iterator[Any]) -> Any:
    if structure is None:
        return next(leaves)
    kind: Any
    kind, labels, children = structure
    items = [next(leaves) if child is None else _rebuilt(child, leaves) for child in children]
    if issubclass(kind, tuple | list):
        return kind(*items) if hasattr(kind, "_fields") else kind(items)
    if kind is type(None):
        return None
    if kind in COMPOSITES:
        return COMPOSITES[kind].join(labels, items)
    by_label = dict(zip(labels, items))
    if isinstance(labels, _Keys):
        ordered = {key: by_label[key] for key in labels.inserted}
        return kind(labels.factory, ordered) if issubclass(kind, defaultdict) else kind(ordered)
    instance = object.__new__(kind)  # its __post_init__ has run once, and may not expect traced tensors
    for name, item in by_label.items():
        object.__setattr__(instance, name, item)
    return instance


def map_leaves(function: Callable[[Any], Any], item: Any) -> Any:
    leaves, structure = flatten(item)
    return rebuild(structure, map(function, leaves))


def alike(a: Structure, b: Structure) -> bool:
    """Whether two structures are the same, but that a list may stand for a tuple, and one kind of dict for another."""
    if a is None or b is None:
        return a is b
    return same_level(a, b.kind, b.labels, len(b.children)) and all(map(alike, a.children, b.children))


def same_level(node: Node, kind: type, labels: Any, count: int) -> bool:
    related = node.kind is kind or any(
        issubclass(node.kind, k) and issubclass(kind, k) for k in (tuple | list, Mapping)
    )
    return related and node.labels == labels and len(node.children) == count


def paths(structure: Structure, prefix: str = "") -> Iterator[str]:
    """A name for each leaf, such as `x['a'][0]`."""
    if structure is None:
        yield prefix
        return
    for position, child in enumerate(structure.children):
        yield from paths(child, prefix + step(structure, position))


def step(node: Node, position: int) -> str:
    if isinstance(node.labels, _Keys):
        return f"[{node.labels[position]!r}]"
    names = getattr(node.kind, "_fields", None if node.kind in COMPOSITES else node.labels)
    return f".{names[position]}" if names else f"[{position}]"


class _Shown(str):
    __slots__ = ()

    def __repr__(self) -> str:
        return str(self)


def outline(structure: Structure, leaves: Iterator[Any]) -> Any:
    """As `rebuild`, for leaves that are not tensors: a composite becomes the tuple of its parts."""
    if structure is None:
        return next(leaves)
    items = [outline(child, leaves) for child in structure.children]
    return (
        tuple(items)
        if structure.kind in COMPOSITES
        else rebuild(structure._replace(children=(None,) * len(items)), items)
    )


def describe(structure: Structure) -> str:
    return repr(outline(structure, itertools.repeat(_Shown("tensor"))))
