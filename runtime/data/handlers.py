"""The host calls named `data.*`."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from graphkiln.dialects.tf.declared_types import types_of
from graphkiln.ir.attributes import Array
from graphkiln.ir.errors import InvalidArgumentError, OutOfRangeError, UnimplementedError
from graphkiln.ir.types import TensorType, dtype_of, fits
from graphkiln.runtime.data import batching, caching, csv_files, files, mapping, nesting, sequencing, shuffling, sources
from graphkiln.runtime.data.dataset import Dataset, Node, dataset_in, raised
from graphkiln.runtime.data.functions import ElementFunction
from graphkiln.runtime.data.iterators import DatasetIterator, StringHandles, one_pass, require_compatible
from graphkiln.runtime.executable import Handler, HostCall
from graphkiln.runtime.host.dispatch import Host, binds
from graphkiln.runtime.state.elements import Element, held_by, only_value, scalar_of

MAKERS = {
    kind: make
    for family in (batching, caching, csv_files, files, mapping, nesting, sequencing, shuffling, sources)
    for kind, make in family.MAKERS.items()
}


def _made(dataset: Dataset, node: Node) -> Dataset:
    return dataset if dataset.origin else replace(dataset, origin=node)


def _iterator_in(handle: Array) -> DatasetIterator:
    return held_by(handle, DatasetIterator, "an iterator")


def _checked(element: Element, types: Sequence[TensorType]) -> Element:
    """Variants and strings are told apart by the types that the dataset declares, not here."""
    is_right = (x.dtype == type_.dtype.numpy and fits(x.shape, type_.shape) for x, type_ in zip(element, types))
    if len(element) != len(types) or not all(is_right):
        wanted = [
            type_ if type_.dtype.is_numeric else replace(type_, dtype=dtype_of(np.dtype(object))) for type_ in types
        ]
        require_compatible(wanted, [TensorType(x.shape, dtype_of(x.dtype)) for x in element])
    return element


def _get_next(types: Sequence[TensorType], handle: Array, *shard_and_incarnation: Array) -> Element:
    iterator, shard = _iterator_in(handle), 0
    if shard_and_incarnation:
        shard, incarnation = map(only_value, shard_and_incarnation, ("shard_num", "incarnation_id"))
        if incarnation != iterator.incarnation and iterator.incarnation:
            raise InvalidArgumentError(
                f"Invalid incarnation id. Provided: {incarnation}; Expected: {iterator.incarnation}"
            )
    if (outcome := iterator.next(shard)) is None:
        raise OutOfRangeError("End of sequence")
    return _checked(raised(outcome), types)


def _get_optional(types: Sequence[TensorType], handle: Array) -> list[Any]:
    """An optional is a list of at most one bundle."""
    outcome = _iterator_in(handle).next()
    return [() if outcome is None else (scalar_of(tuple(_checked(raised(outcome), types))),)]


def _single_element(types: Sequence[TensorType], dataset: Array) -> Element:
    found = list(itertools.islice(one_pass(dataset_in(dataset)), 2))
    if len(found) != 1:
        raise InvalidArgumentError("Dataset had more than one element." if found else "Dataset was empty.")
    return _checked(found[0], types)


def _all_elements(types: Sequence[TensorType], dataset: Array) -> Element:
    elements = [_checked(element, types) for element in one_pass(dataset_in(dataset))]
    return [np.array([x[i].item() for x in elements], type_.dtype.numpy) for i, type_ in enumerate(types)]


def _start_pass(types: Sequence[TensorType], dataset: Array) -> list[Array]:
    iterator = DatasetIterator(types)
    iterator.start(dataset_in(dataset))
    return [scalar_of(iterator)]


_ON_ELEMENTS: dict[str, Callable[..., Sequence[Any]]] = {
    "get_next": _get_next,
    "get_optional": _get_optional,
    "single_element": _single_element,
    "all_elements": _all_elements,
    "start_pass": _start_pass,
}
"""These take their operands by position, since they are called for each element."""


def _with_deleter(node: Node, resource: object) -> list[Array]:
    """A resource goes when nothing refers to it, so the deleter that some ops give is empty."""
    return [scalar_of(resource), scalar_of(None)][: len(node.call.result_types)]


def _iterator(node: Node) -> list[Array]:
    def make() -> DatasetIterator:
        factory = node.function("dataset_factory") if node.functions else None
        start = None if factory is None else lambda: dataset_in(raised(factory(()))[0])
        return DatasetIterator(node.types, len(node.attrs.get("devices", "1")), start)

    if "shared_name" not in node.attrs:
        return _with_deleter(node, make())
    iterator = node.resources.shared(("iterator", node.attrs["container"], node.attrs["shared_name"]), make)
    require_compatible(node.types, iterator.types)
    return [scalar_of(iterator)]


def _initialize(node: Node) -> list[Array]:
    (handle,) = node.operands.get("iterator") or node.operands["multi_device_iterator"]
    incarnation = _iterator_in(handle).start(node.datasets("dataset")[0])
    return [np.array(incarnation, np.int64)][: len(node.call.result_types)]


def _string_handles(node: Node) -> StringHandles:
    return node.resources.shared("string handles", StringHandles)


def _to_string(node: Node) -> list[Array]:
    ((handle,),) = node.operands.values()
    return [scalar_of(_string_handles(node).publish(_iterator_in(handle)))]


def _from_string(node: Node) -> list[Array]:
    iterator = _string_handles(node).find(node.scalar("string_handle"))
    if types := node.types:
        require_compatible(types, iterator.types)
    return [scalar_of(iterator)]


_ACTIONS: dict[str, Callable[[Node], Sequence[Array] | None]] = {
    "iterator": _iterator,
    "initialize": _initialize,
    "to_string": _to_string,
    "from_string": _from_string,
    "cardinality": lambda node: [np.array(node.input.cardinality, np.int64)],
    "write_records": files.write_tf_records,
    "dummy": lambda node: [scalar_of(None)],
    "memory": lambda node: _with_deleter(node, caching.Memory()),
    "seeds": lambda node: _with_deleter(node, shuffling.Seeds(node, node.scalar("reshuffle", True))),
}


@binds(*(f"data.{kind}" for kind in ("stage", *MAKERS, *_ON_ELEMENTS, *_ACTIONS)))
def _bind(call: HostCall, host: Host) -> Handler:
    kind = call.handler.removeprefix("data.")
    if kind == "stage":  # no reduce took it in
        raise UnimplementedError(
            "a dataset can hold a TensorArray or an optional only on its way to a reduce", call.location
        )
    if kind in _ON_ELEMENTS:
        step, types = _ON_ELEMENTS[kind], types_of(call.attrs["element_types"])
        return lambda *operands: step(types, *operands)
    functions = {
        name: ElementFunction(host.compiler_of(callee), dtypes, captures, passed, host.resources)
        for callee, (name, dtypes, captures, passed) in zip(call.attrs["callees"], call.attrs["functions"])
    }
    action = _ACTIONS.get(kind) or (lambda node: [scalar_of(_made(MAKERS[kind](node), node))])

    def handle(*operands: Any) -> Sequence[Any]:
        rest = map(np.asarray, operands)
        groups = {name: list(itertools.islice(rest, count)) for name, count in call.attrs["inputs"]}
        return action(Node(call, groups, functions, host.resources)) or ()

    return handle
