"""How a lookup table is named, in the IR and at run time."""

from __future__ import annotations

from graphkiln.dialects.tf.kinds import op_type_of
from graphkiln.ir.core import Operation

FROZEN_KEYS, FROZEN_VALUES = "gk.keys", "gk.values"
"""On the op of a table that nothing changes any more: its contents."""

NAMED_TABLES = {
    f"{name}{version}": kind
    for name, kind in (
        ("HashTable", "fixed"),
        ("MutableHashTable", "mutable"),
        ("MutableHashTableOfTensors", "mutable"),
        ("MutableDenseHashTable", "dense"),
    )
    for version in ("", "V2")
}
ANONYMOUS_TABLES = {f"Anonymous{name}": kind for name, kind in NAMED_TABLES.items() if not name.endswith("V2")}


def table_name(op: Operation) -> tuple[str, ...]:
    """What its `Resources` know the op's table by. An anonymous one is new each time, and has no name."""
    if op_type_of(op) not in NAMED_TABLES:
        return ()
    return ("table", op.attrs.get("container", ""), op.attrs.get("shared_name") or op.location.node)
