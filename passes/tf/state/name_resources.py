"""The `name-resources` pass."""

from __future__ import annotations

from graphkiln.dialects.tf.kinds import graph_of, op_type_of, tf_kind
from graphkiln.dialects.tf.queues import QUEUES, READERS
from graphkiln.dialects.tf.tables import ANONYMOUS_TABLES
from graphkiln.ir.core import Function, Module, Operation
from graphkiln.ir.pass_manager import register_pass
from graphkiln.ir.references import function_references

_NAMED = frozenset({*QUEUES, *READERS, "MutexV2", "Iterator", "IteratorV2", "OneShotIterator", "MultiDeviceIterator"})


@register_pass("name-resources")
def name_resources(module: Module) -> None:
    """Name each queue, reader, mutex and iterator with no `shared_name` after its node, before other passes move it.

    Two functions may use one node name for different resources. An iterator that is made for another device is
    new each time, since `copy_to_device` makes one for each pass. An anonymous table that `init` fills for another
    entry point, as in a SavedModel, becomes a named one.
    """
    _name_shared_tables(module)
    unnamed = {
        function: ops
        for function in module.functions.values()
        if (ops := [op for op in function.body.walk() if op_type_of(op) in _NAMED and not op.attrs.get("shared_name")])
    }
    if not unnamed:
        return
    parts = _parts_of_the_graph(module)
    remote = {op.attrs["f"].name for op in module.walk() if op_type_of(op) == "RemoteCall"}
    for function, ops in unnamed.items():
        for op in ops:
            if function.name in remote and op_type_of(op) == "IteratorV2":
                op.kind = tf_kind("AnonymousIteratorV3")
                op.attrs = {name: op.attrs[name] for name in ("output_types", "output_shapes")}
            else:
                op.attrs["shared_name"] = (
                    op.location.node if function in parts else f"{function.name}/{op.location.node}"
                )


def _name_shared_tables(module: Module) -> None:
    uses: dict[str, list[Operation]] = {}
    for function in _parts_of_the_graph(module):
        for op in function.body.walk():
            if op_type_of(op) in ANONYMOUS_TABLES and op.location.node:
                uses.setdefault(op.location.node, []).append(op)
    for name, ops in uses.items():
        for op in ops if len(ops) > 1 else ():
            op.kind = tf_kind(f"{op_type_of(op).removeprefix('Anonymous')}V2")
            op.attrs["shared_name"] = name


def _parts_of_the_graph(module: Module) -> list[Function]:
    """The entry points, and the stages that `init` joins."""
    parts, init = module.entry_points(), module.functions.get("init")
    if init in parts and init is not None and graph_of(init) is None:
        parts += (module.function(ref.name) for op in init.body for ref in function_references(op))
    return parts
