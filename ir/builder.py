"""Creates operations at an insertion point."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from graphkiln.ir.attributes import Attributes
from graphkiln.ir.core import Operation, Region, Value
from graphkiln.ir.kinds import OpKind, kind_named
from graphkiln.ir.location import UNKNOWN_LOCATION, Location
from graphkiln.ir.types import Type


class Builder:
    """Inserts into `region` in front of `before`, or at its end, and stamps `location` on what it makes."""

    def __init__(self, region: Region, before: Operation | None = None, location: Location = UNKNOWN_LOCATION) -> None:
        self.region = region
        self.before = before
        self.location = location

    def create(
        self,
        kind: OpKind | str,
        operands: Sequence[Value] = (),
        result_types: Iterable[Type] = (),
        attrs: Attributes | None = None,
        regions: Sequence[Region] = (),
    ) -> Operation:
        kind = kind_named(kind) if isinstance(kind, str) else kind
        return self.region.insert(Operation(kind, operands, result_types, attrs, regions, self.location), self.before)
