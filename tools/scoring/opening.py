"""Tells a file's compression and format from its first bytes, without seeking, so that pipes work too."""

from __future__ import annotations

import contextlib
import itertools
import re
from collections.abc import Iterator

from graphkiln._formats.compression import inflated
from graphkiln._formats.file_kinds import is_kind, kind_among
from graphkiln._formats.record_streams import starts_with_record
from graphkiln._formats.text import is_binary, open_text, start_of
from graphkiln.frontend.other_formats import reject_lfs_pointer
from graphkiln.ir.errors import DataLossError, InvalidArgumentError
from graphkiln.tools.scoring.fields import Needs
from graphkiln.tools.scoring.folders import ARROW_KINDS
from graphkiln.tools.scoring.object_sources import JsonSource, LineSource, RecordSource
from graphkiln.tools.scoring.source import Reading, Source
from graphkiln.tools.scoring.table_source import TableSource

FORMATS = ("tfrecord", "jsonl", "json", "csv", "lines")
_HEAD_BYTES = 4096
_SUFFIXES = {"ndjson": "jsonl", "jsonl": "jsonl", "json": "json", "csv": "csv", "tsv": "csv"}
_OTHERS = {
    **dict.fromkeys(("ZIP", "XLS"), "a workbook or a ZIP archive; save it as CSV, or unpack it"),
    **dict.fromkeys(
        ("BZIP2", "XZ", "ZSTD"), "compressed with bzip2, xz or Zstandard; unpack it, or pipe it to --records -"
    ),
    **dict.fromkeys(ARROW_KINDS, "Parquet or Arrow, which must be a plain file: not compressed again, nor a pipe"),
    "NPY": "a NumPy array; give it to --input",
}


def _peek(blocks: Iterator[bytes]) -> tuple[bytes, Iterator[bytes]]:
    head = next(blocks, b"")
    return head[:_HEAD_BYTES], itertools.chain([head] if head else [], blocks)


def _compression(head: bytes) -> str:
    if starts_with_record(head):
        return ""
    if is_kind(head, "GZIP"):
        return "GZIP"
    is_zlib = len(head) > 1 and head[0] & 0x8F == 8 and not int.from_bytes(head[:2]) % 31 and is_binary(head)
    return "ZLIB" if is_zlib or head.startswith((b"\x78\x9c", b"\x78\xda")) else ""


def _as_snappy_records(blocks: Iterator[bytes], name: str) -> Iterator[bytes]:
    """SNAPPY has no signature, only a length whose first byte is 0. Any other file is given back as it is."""
    trial, untouched = itertools.tee(blocks)
    with contextlib.suppress(DataLossError):
        head, records = _peek(inflated(trial, name, "SNAPPY"))
        if starts_with_record(head):
            return records
    return untouched


@contextlib.contextmanager
def open_source(name: str, blocks: Iterator[bytes], needs: Needs, reading: Reading) -> Iterator[Source | None]:
    """None for a file with nothing in it."""
    head, blocks = _peek(blocks)
    if compression := _compression(head):
        head, blocks = _peek(inflated(blocks, name, compression))
    elif head.startswith(b"\0") and not starts_with_record(head):
        head, blocks = _peek(_as_snappy_records(blocks, name))
    suffix = re.sub(r"\.(gz|z|zlib)\Z", "", name.lower()).rpartition(".")[2]
    if reading.format == "tfrecord" or (reading.format is None and starts_with_record(head)):
        yield RecordSource(name, needs, blocks)
        return
    reject_lfs_pointer(head, name)
    if other := kind_among(head, _OTHERS):
        raise InvalidArgumentError(f"{name} is {_OTHERS[other]}")
    format_, start = reading.format or _SUFFIXES.get(suffix), start_of(head, name, reading.encoding).strip()
    if not format_ and not reading.encoding and is_binary(head):
        raise DataLossError(f"{name}: corrupted record at 0, if it is a TFRecord file; it is not CSV or JSON either")
    with open_text(blocks, name, reading.encoding) as text:
        match format_ or _format_of(start, suffix, needs):
            case _ if len(head) < _HEAD_BYTES and not start:
                yield None
            case "csv":
                yield TableSource(name, needs, text, reading)
            case "lines":
                yield LineSource(name, needs, text)
            case kind:
                yield JsonSource(name, needs, text, by_line=kind == "jsonl")


def _format_of(start: str, suffix: str, needs: Needs) -> str:
    if suffix == "txt" and needs.takes_one_string and not needs.features:
        # Any line may look like JSON, so only a first one with a key for the input counts.
        keys = re.findall(r'"([^"]*)"\s*:', start.splitlines()[0]) if start.startswith("{") else []
        return "jsonl" if needs.is_named_in(list(dict.fromkeys(keys))) else "lines"
    return "jsonl" if re.search(r'(?m)\A\[|^\x1e?\{\s*"', start) else "csv"
