"""A lookup table that traced functions share, so that a vocabulary is loaded once and not at each call."""

from __future__ import annotations

import weakref
from typing import Any

from graphkiln._spec import element_type
from graphkiln._tracing.callees.traced import HANDLE, unique_name
from graphkiln._tracing.conversion import as_array
from graphkiln._tracing.dispatch import apply, apply_all, as_tensor
from graphkiln._tracing.running.resources import PROCESS
from graphkiln.dialects.tf.kinds import tf_kind
from graphkiln.dialects.tf.tables import table_name
from graphkiln.ir.attributes import Array
from graphkiln.ir.core import Operation
from graphkiln.runtime.host.arrays import objects
from graphkiln.runtime.host.lookup.table_kinds import FixedTable


class Table:
    """From a vector of keys to one of values. It never changes. A trace captures it as it does a `Variable`."""

    def __init__(self, keys: Any, values: Any) -> None:
        self.keys, self.values = as_array(keys).copy(), as_array(values).copy()
        self.name = unique_name("table")
        self._held = held = FixedTable(element_type(self.keys.dtype), element_type(self.values.dtype))
        held.load(self.keys, self.values)
        PROCESS.shared(key := table_name(self._handle_op()), lambda: held)
        weakref.finalize(self, PROCESS.discard, key).atexit = False

    def find(self, keys: Any, default: Any) -> Any:
        wanted, absent = as_tensor(keys, self._held.key_dtype), as_tensor(default, self._held.value_dtype)
        return apply("LookupTableFindV2", self, wanted, absent)

    def _initialize(self) -> None:
        """In the trace of a model's `init`."""
        apply_all("LookupTableImportV2", self, self.keys, self.values)

    def _handle_op(self) -> Operation:
        # Without node name sharing, TensorFlow 2 renames each of the ops of one table differently when it loads them.
        attrs = {"container": "", "shared_name": self.name, "use_node_name_sharing": True}
        types = {"key_dtype": self._held.key_dtype, "value_dtype": self._held.value_dtype}
        return Operation(tf_kind("HashTableV2"), (), [HANDLE], attrs | types)

    def _handle_array(self) -> Array:
        return objects([self._held], ())

    def __reduce__(self) -> tuple[Any, ...]:
        return Table, (self.keys, self.values)
