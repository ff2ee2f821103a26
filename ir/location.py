"""Where an operation came from."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple


class Location(NamedTuple):
    """A graph node, a position in a text file, or several locations fused."""

    node: str = ""
    op_type: str = ""
    file: str = ""
    line: int = 0
    column: int = 0
    parts: tuple[Location, ...] = ()

    @staticmethod
    def fuse(locations: Iterable[Location]) -> Location:
        """One location for all of `locations`, without repeats."""
        leaves = tuple(dict.fromkeys(leaf for location in locations for leaf in location.leaves()))
        return leaves[0] if len(leaves) == 1 else Location(parts=leaves)

    def leaves(self) -> tuple[Location, ...]:
        """The known locations in this one."""
        return self.parts or ((self,) if self.node or self.line else ())

    def describe(self) -> str:
        """Words for an error message; empty when nothing is known."""
        if self.parts:
            return ", ".join(part.describe() for part in self.parts)
        if self.node:
            traced_at = f"{self.file}:{self.line}: " if self.line else ""
            return f"{traced_at}node '{self.node}'" + (f" ({self.op_type})" if self.op_type else "")
        return f"{self.file}:{self.line}" + (f":{self.column}" if self.column else "") if self.line else ""


UNKNOWN_LOCATION = Location()
