"""Turns lookup tables that a model only reads into constants."""

from __future__ import annotations

from graphkiln.dialects.tf.kinds import op_type_of
from graphkiln.dialects.tf.tables import FROZEN_KEYS, FROZEN_VALUES, NAMED_TABLES, table_name
from graphkiln.ir.core import Module
from graphkiln.runtime.state.resources import Resources

_WRITERS = ("LookupTableInsert", "LookupTableRemove", "LookupTableImport", "InitializeTable")


def freeze_tables(module: Module, resources: Resources) -> None:
    """Move the contents of each initialised table from `resources` to its ops, unless something may change it.

    A write that does not name its table directly could reach any, so then none is frozen. A dense table never is,
    since it exports its layout and refuses some keys.
    """
    ops = list(module.walk())
    written = {op.operands[0].op for op in ops if op_type_of(op).startswith(_WRITERS)}
    if not all(op is not None and op_type_of(op) in NAMED_TABLES for op in written):
        return
    changing = {table_name(op) for op in written if op is not None}
    declared = [op for op in ops if op_type_of(op) in NAMED_TABLES]
    changing |= {table_name(op) for op in declared if NAMED_TABLES[op_type_of(op)] == "dense"}
    for name in resources.keys_of("table") - changing:
        if (table := resources.held(name)).is_initialized:
            contents = dict(zip((FROZEN_KEYS, FROZEN_VALUES), table.contents()))
            for op in declared:
                op.attrs.update(contents if table_name(op) == name else {})
            resources.discard(name)
