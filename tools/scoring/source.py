"""A file of records, as the scorer sees it."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from graphkiln.ir.attributes import Array
from graphkiln.ir.errors import InvalidArgumentError, OpError
from graphkiln.tools.scoring.fields import Field, Needs

_NAMES_SHOWN = 20


@dataclass(frozen=True)
class Reading:
    """What the user has said about the files. None is for what their content must tell."""

    format: str | None = None
    encoding: str | None = None
    delimiter: str | None = None
    decimal: str | None = None


class Bad(NamedTuple):
    """In the place of a record that cannot be read."""

    error: OpError


class Source:
    """Iterating gives each record, or `Bad`, with its position. An error that it raises ends the file."""

    unit = "line"

    def __init__(self, name: str, needs: Needs) -> None:
        self.name, self.needs = name, needs

    def __iter__(self) -> Iterator[tuple[Any, int]]:
        raise NotImplementedError

    def feeds(self, records: Sequence[Any]) -> dict[str, Array]:
        """With one row for each record. It raises `InvalidArgumentError` if one is bad, or they do not go together."""
        raise NotImplementedError

    def kept(self, records: Sequence[Any]) -> list[Sequence[Any]]:
        """The values of each column that is copied to the output."""
        raise NotImplementedError

    def require_present(
        self, fields: Sequence[Field], absent: Sequence[Field], names: Iterable[str], noun: str
    ) -> None:
        """Features may be absent if they have defaults, but not all of them."""
        missing = [field for field in absent if not field.is_optional or field.name in self.needs.renamed]
        if missing or len(absent) == len(fields):
            raise self.lacks(", ".join(map(self.needs.describe, (missing or absent)[:_NAMES_SHOWN])), names, noun)
        if absent:
            listed = ", ".join(field.name for field in absent[:_NAMES_SHOWN])
            warnings.warn(f"{self.name} has no {noun} for {listed}; the model's defaults are used", stacklevel=1)

    def lacks(self, wanted: str, names: Iterable[str], noun: str) -> OpError:
        found = ", ".join(repr(name[:40]) for name in list(names)[:_NAMES_SHOWN]) or "none"
        return InvalidArgumentError(
            f"{self.name} has no {noun} {wanted}; it has {found}. --column INPUT=NAME says which feeds an input"
        )
