"""Turns the trees and bucket boundaries that a model only reads into weights."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator

from graphkiln.dialects.tf.kinds import op_type_of
from graphkiln.dialects.tf.trees import FROZEN_ARRAYS, HANDLES, READERS, resource_name
from graphkiln.ir.core import Module, Operation, Value
from graphkiln.runtime.state.resources import Resources


def freeze_trees(module: Module, resources: Resources) -> None:
    """Move the contents of each resource from `resources` to its readers, unless its handle goes anywhere else."""
    users: dict[Hashable, list[Operation]] = defaultdict(list)
    for op in module.walk():
        if op_type_of(op) in HANDLES:
            users[resource_name(op)] += _users(op.result)
    for name in resources.keys_of("trees"):
        content = resources.held(name).content
        if content is not None and all(op_type_of(op) in READERS for op in users[name]):
            for op in users[name]:
                op.attrs[FROZEN_ARRAYS] = tuple(content.arrays())
            resources.discard(name)


def _users(handle: Value) -> Iterator[Operation]:
    for op in handle.users:
        yield from _users(op.result) if op_type_of(op) == "Identity" else [op]
