"""Records that name their own values: JSON objects and examples. And those that are one string each."""

from __future__ import annotations

import functools
import io
import itertools
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TextIO

from google.protobuf.message import DecodeError

from graphkiln._formats.record_streams import tf_records
from graphkiln._formats.schema import message_class
from graphkiln.ir.attributes import Array, text_to_bytes
from graphkiln.ir.errors import InvalidArgumentError, OpError
from graphkiln.tools.readers.numbers import json_decoder
from graphkiln.tools.scoring.fields import Field, Needs, position_of
from graphkiln.tools.scoring.source import EMPTY, Bad, Source
from graphkiln.tools.scoring.values import feeds_of

_BLOCK = 1 << 18
_LONGEST_RECORD = 1 << 26
_COMMENTS = r"(?:\s|(?:#|//|```).*)*+"
_MEMBER = r'\s*"[^"]*"\s*:\s*(?:"(?:[^"\\]|\\.)*+"|[\w.+-]+)\s*'
_LIST_KEYS = ("instances", "examples", "records")
_WRAPPER = rf'\{{(?:{_MEMBER},)*+\s*"(?:(?:{"|".join(_LIST_KEYS)})"\s*:\s*|\w+"\s*:\s*(?=\[\s*\{{))'
_OPENS_A_LIST = re.compile(rf"{_COMMENTS}({_WRAPPER})?\[")
_AFTER_A_LIST = re.compile(rf"{_COMMENTS}(?:,{_MEMBER})*+\}}?[\s\x1a]*")
_BY_COLUMN = re.compile(r'\s*\{\s*"(?:[^"]*"\s*:\s*\{\s*"0"\s*:|columns"\s*:\s*\[|schema"\s*:\s*\{\s*"fields")')
_BETWEEN = re.compile(r"(?:[\s,\x1e\x1a\ufeff]|(?:#|//|```).*\n)*+")
_TITLE = re.compile(r'(?!true|false|null|NaN|Infinity)[^\d"\-{}\[\]][^{}\[\]]*')


class _Objects(Source):
    """Records are dicts by name. For a model with one input, one may be just the value."""

    def __init__(self, name: str, needs: Needs) -> None:
        super().__init__(name, needs)
        self._fields: list[Field] = []
        self._keys_of = functools.lru_cache(maxsize=256)(self._match)

    def _match(self, names: tuple[str, ...]) -> list[list[str]]:
        """The keys of each field, then of each kept column."""
        kept = [[] if (at := position_of(name, names)) is None else [at] for name in self.needs.kept]
        return [
            [names[at] for at in found] for found in (*(self.needs.positions(f, names) for f in self._fields), *kept)
        ]

    def _columns(self, records: Sequence[Any]) -> list[list[Any]]:
        if not all(type(record) is dict for record in records):
            only, *others = self.needs.whole_inputs(())
            if others:
                raise InvalidArgumentError("a record must be an object with a value for each input")
            records = [x if type(x) is dict else {only.name: x} for x in records]
        if not self._fields:
            names = list(dict.fromkeys(itertools.chain.from_iterable(records)))
            self._fields = self.needs.fields_for(names)
        orders = list(map(tuple, records))
        found = {order: self._keys_of(order) for order in set(orders)}
        for order, keys in found.items():
            absent = [field for field, own in zip(self._fields, keys) if not own]
            if len(absent) == len(self._fields) or any(not field.is_optional for field in absent):
                self.require_present(self._fields, absent, order, "key")
        if len(found) == 1:
            return [
                [_value(x, keys) for x in records] if len(keys) != 1 else [x[keys[0]] for x in records]
                for keys in found[orders[0]]
            ]
        return [
            list(column)
            for column in zip(*([_value(x, keys) for keys in found[order]] for x, order in zip(records, orders)))
        ]

    def feeds(self, records: Sequence[Any]) -> dict[str, Array]:
        columns = self._columns(records)
        return feeds_of(self.needs, dict(zip(self._fields, columns)), len(records))

    def kept(self, records: Sequence[Any]) -> list[Sequence[Any]]:
        return [*self._columns(records)[len(self._fields) :]] if self.needs.kept else []

    def lacks(self, wanted: str, names: Iterable[str], noun: str) -> OpError:
        return InvalidArgumentError(super().lacks(wanted, names, noun).reason.replace(self.name, "the record", 1))


def _value(record: dict[str, Any], keys: Sequence[str]) -> Any:
    return record[keys[0]] if len(keys) == 1 else [record[key] for key in keys] or None


def _not_json(error: Exception) -> InvalidArgumentError:
    return InvalidArgumentError(
        f"not JSON: {error.msg.removesuffix(' at')} at column {error.colno}"
        if isinstance(error, json.JSONDecodeError)
        else f"not JSON: {error}"
    )


def _is_a_record(head: str, opening: re.Match[str], needs: Needs) -> bool:
    """Whether the object that begins with a list is one record, and not a wrapper around them all."""
    try:
        first, end = json.JSONDecoder().raw_decode(head, opening.start(1))
    except (ValueError, RecursionError):
        return False
    return head[end:].lstrip().startswith("{") or needs.is_named_in([key for key in first if key not in _LIST_KEYS])


class JsonSource(_Objects):
    """One record a line; or a list of them, or one after another, laid out in any way."""

    def __init__(self, name: str, needs: Needs, text: TextIO, *, by_line: bool) -> None:
        super().__init__(name, needs)
        self._text, self._head = text, text.read(_BLOCK)
        self._decoder = json_decoder(field.dtype for field in needs.features or needs.tensors)
        if not by_line and _BY_COLUMN.match(self._head):
            raise InvalidArgumentError(f'{name} holds a table, not records; in pandas, save it with orient="records"')
        opening = _OPENS_A_LIST.match(self._head)
        if opening and opening[1] and _is_a_record(self._head, opening, needs):
            opening = None
        lines = [line for line in self._head.splitlines() if line.strip()]
        # In JSON Lines, a list that is alone on its line is one record, unless it is a list of objects.
        is_row = by_line and re.fullmatch(r"\s*\[[^{]*\],?\s*", lines[0]) is not None
        self._list_start = opening.end() if opening and not is_row else None
        self._is_spread = (
            self._list_start is not None
            or re.match(_COMMENTS + r"\{[^}\r\n]*(?<![^\s{,\[])[\r\n]+[ \t]", self._head) is not None
        )

    def __iter__(self) -> Iterator[tuple[Any, int]]:
        return self._spread() if self._is_spread else self._lines()

    def _lines(self) -> Iterator[tuple[Any, int]]:
        head = io.StringIO(self._head + self._text.readline(), newline="")
        has_begun = False
        decode = self._decoder.decode
        for number, line in enumerate(itertools.chain(head, self._text), 1):
            try:
                record = decode(line)
            except (ValueError, RecursionError):
                line = line.strip(" \t\r\n,\x1e\x1a\xa0\ufeff")
                if not line or line.startswith(("#", "//", "```")) or (not has_begun and _TITLE.fullmatch(line)):
                    self.pass_over(number, "a title or a comment" if line else EMPTY)
                    continue
                try:
                    record = decode(line)
                except (ValueError, RecursionError) as error:
                    record = Bad(_not_json(error))
            has_begun = True
            yield record, number

    def _spread(self) -> Iterator[tuple[Any, int]]:
        """After a syntax error nothing shows where the next record begins, so that ends the file."""
        decode, data, position = self._decoder.raw_decode, self._head, self._list_start or 0
        line, counted, has_more = 1, 0, True
        while True:
            position = between.end() if (between := _BETWEEN.match(data, position)) else position
            line, counted = line + data.count("\n", counted, position), position
            if data.startswith("]", position) and self._list_start is not None:
                if not _AFTER_A_LIST.fullmatch(data[position + 1 :] + self._text.read(_BLOCK)):
                    raise InvalidArgumentError(f"{self.name}, line {line}: there is more after the list of records")
                return
            if position == len(data) and not has_more and self._list_start is None:
                return
            try:
                record, end = decode(data, position)
                if not has_more or not re.fullmatch(r"[\d.eE+-]*", data[end : end + 32]):  # a number may go on
                    yield record, line
                    position = end
                    continue
            except (ValueError, RecursionError) as error:
                if not has_more or len(data) - position > _LONGEST_RECORD:
                    at = line + data.count("\n", position, getattr(error, "pos", position))
                    raise InvalidArgumentError(f"{self.name}, line {at}: {_not_json(error).reason}") from None
            more = self._text.read(max(_BLOCK, len(data) - position))
            data, position, counted, has_more = data[position:] + more, 0, 0, bool(more)


def _as_dict(record: bytes) -> dict[str, Any]:
    try:
        features = message_class("Example").FromString(record).features.feature
    except DecodeError:
        raise InvalidArgumentError(f"Could not parse example input, value: {record[:40]!r}") from None
    lists = {name: list(getattr(x, kind).value) for name, x in features.items() if (kind := x.WhichOneof("kind"))}
    return {name: items[0] if len(items) == 1 else items for name, items in sorted(lists.items())}


class RecordSource(_Objects):
    """A model with one string input takes the records as they are. Any other takes the features of examples."""

    unit = "record"

    def __init__(self, name: str, needs: Needs, blocks: Iterable[bytes]) -> None:
        super().__init__(name, needs)
        self._blocks = blocks
        self._is_whole: bool | None = None if needs.takes_one_string else False

    def __iter__(self) -> Iterator[tuple[Any, int]]:
        runs = ([Bad(run)] if isinstance(run, OpError) else run for run in tf_records(self._blocks, self.name))
        return zip(itertools.chain.from_iterable(runs), itertools.count(1))

    def _holds_the_input(self, record: bytes) -> bool:
        try:
            return bool(self.needs.positions(self.needs.tensors[0], list(_as_dict(record)))) and not self.needs.features
        except InvalidArgumentError:
            return False

    def _columns(self, records: Sequence[Any]) -> list[list[Any]]:
        columns = super()._columns(list(map(_as_dict, records)))
        for at, field in enumerate(self._fields):
            if field.parts:
                columns[at] = [value if isinstance(value, list) else [value] for value in columns[at]]
        return columns

    def feeds(self, records: Sequence[Any]) -> dict[str, Array]:
        if self._is_whole is None:
            self._is_whole = not self._holds_the_input(records[0])
        if not self._is_whole:
            return super().feeds(records)
        return feeds_of(self.needs, {self.needs.tensors[0]: records}, len(records))

    def kept(self, records: Sequence[Any]) -> list[Sequence[Any]]:
        examples = list(map(_as_dict, records)) if self.needs.kept else []
        return [[_named(example, name) for example in examples] for name in self.needs.kept]


def _named(record: dict[str, Any], name: str) -> Any:
    position = position_of(name, names := list(record))
    return None if position is None else record[names[position]]


class LineSource(Source):
    """Each line that is not empty is the string for the model's one input."""

    def __init__(self, name: str, needs: Needs, text: TextIO) -> None:
        super().__init__(name, needs)
        if not needs.takes_one_string or needs.kept:
            raise InvalidArgumentError("plain lines have no columns, so they are for a model with one string input")
        self._text = text

    def __iter__(self) -> Iterator[tuple[Any, int]]:
        for number, line in enumerate(self._text, 1):
            if text := line.rstrip("\r\n"):
                yield text_to_bytes(text), number
            else:
                self.pass_over(number, EMPTY)

    def feeds(self, records: Sequence[Any]) -> dict[str, Array]:
        return feeds_of(self.needs, {self.needs.tensors[0]: records}, len(records))

    def kept(self, records: Sequence[Any]) -> list[Sequence[Any]]:
        return []
