"""A file of records, as the scorer sees it."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from graphkiln.ir.attributes import Array
from graphkiln.ir.errors import InvalidArgumentError, OpError
from graphkiln.tools.scoring.fields import Field, Needs

EMPTY = "empty"
_NAMES_SHOWN = 20


@dataclass(frozen=True)
class Reading:
    """What the user has said about the files. None is for what their content must tell."""

    format: str | None = None
    encoding: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    columns: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """By the name of an input or a feature."""
    resize: tuple[int, int] | tuple[()] | None = None
    """The width and the height. Empty for those of the model."""
    preprocess: str | None = None

    @property
    def alters_media(self) -> bool:
        return self.resize is not None or self.preprocess is not None


class Bad(NamedTuple):
    """In the place of a record that cannot be read."""

    error: OpError


class Source:
    """Iterating gives each record, or `Bad`, with its position. An error that it raises ends the file."""

    unit = "line"

    def __init__(self, name: str, needs: Needs) -> None:
        self.name, self.needs = name, needs
        self._passed_over: dict[str, tuple[int, int]] = {}

    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        raise NotImplementedError

    def feeds(self, records: Sequence[Any]) -> dict[str, Array]:
        """With one row for each record. It raises `InvalidArgumentError` if one is bad, or they do not go together."""
        raise NotImplementedError

    def kept(self, records: Sequence[Any]) -> list[Sequence[Any]]:
        """The values of each column that is copied to the output."""
        raise NotImplementedError

    def place(self, position: Any) -> str:
        """Where a record is, for a message."""
        return f"{self.name}, {self.unit} {position}"

    def pass_over(self, line: int, reason: str, count: int = 1) -> None:
        first, before = self._passed_over.get(reason, (line, 0))
        self._passed_over[reason] = first, before + count

    def report(self, last_record: int) -> None:
        """Warn of the lines that were no records. Empty ones at the end of the file cannot have been."""
        for reason, (first, count) in self._passed_over.items():
            if reason != EMPTY or first < last_record:
                lines = f"line {first} is" if count == 1 else f"{count:,} lines, from line {first}, are"
                warnings.warn(f"{self.name}: {lines} passed over as {reason}", stacklevel=1)

    def require_present(
        self, fields: Sequence[Field], absent: Sequence[Field], names: Iterable[str], noun: str
    ) -> None:
        """Features may be absent if they have defaults, but not all of them."""
        missing = [each for each in absent if not each.is_optional or each.name in self.needs.renamed]
        if missing or len(absent) == len(fields):
            raise self.lacks(", ".join(map(self.needs.describe, (missing or absent)[:_NAMES_SHOWN])), names, noun)
        if absent:
            listed = ", ".join(each.name for each in absent[:_NAMES_SHOWN])
            warnings.warn(f"{self.name} has no {noun} for {listed}; the model's defaults are used", stacklevel=1)

    def lacks(self, wanted: str, names: Iterable[str], noun: str) -> OpError:
        found = ", ".join(repr(name[:40]) for name in list(names)[:_NAMES_SHOWN]) or "none"
        return InvalidArgumentError(
            f"{self.name} has no {noun} {wanted}; it has {found}. --column INPUT=NAME says which feeds an input"
        )
