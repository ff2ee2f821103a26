"""SentencePiece, on its own package. A handle is a scalar that holds the processor."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from graphkiln._formats.optional import optional_library
from graphkiln.ir.attributes import Array
from graphkiln.ir.errors import InvalidArgumentError
from graphkiln.ir.types import STRING, DType
from graphkiln.runtime.executable import Handler
from graphkiln.runtime.host.arrays import checked_splits, items_of, mapped, objects, splits_of
from graphkiln.runtime.host.dispatch import handles, prepares
from graphkiln.runtime.state.resources import Resources


@contextlib.contextmanager
def _processor_in(handle: Array) -> Iterator[Any]:
    if handle.size != 1 or not hasattr(handle.item(), "piece_to_id"):
        raise InvalidArgumentError("expected the handle of a SentencePiece model")
    try:
        yield handle.item()
    except (IndexError, RuntimeError, ValueError) as error:
        raise InvalidArgumentError(f"SentencePiece: {error}") from None


@prepares("sentencepieces.open", as_bytes=["model"])
def open_model(_: Resources, *, model: bytes) -> Handler:
    package = optional_library("sentencepiece", "SentencePiece", "graphkiln[text]")
    with _processor_in(handle := objects([package.SentencePieceProcessor(num_threads=1)], ())) as processor:
        processor.load_from_serialized_proto(model)
    return lambda: [handle]


@handles("sentencepieces.size")
def size(handle: Array) -> list[Array]:
    with _processor_in(handle) as processor:
        return [np.array(processor.get_piece_size(), np.int32)]


@handles("sentencepieces.ids")
def ids_of(pieces: Array, handle: Array) -> list[Array]:
    with _processor_in(handle) as processor:
        return [mapped(processor.piece_to_id, pieces, np.int32)]


@handles("sentencepieces.pieces")
def pieces_of(ids: Array, handle: Array) -> list[Array]:
    with _processor_in(handle) as processor:
        return [mapped(lambda number: processor.id_to_piece(number).encode(), ids)]


def _encodings(processor: Any, texts: list[bytes], counts: Array, alphas: Array, kind: Any, gives_best: bool) -> Any:
    """`counts` says among how many of the best to sample, or how many to give."""
    if gives_best:
        if counts.ndim or counts < 1:
            raise InvalidArgumentError(f"When return_nbest is true nbest_size must be a scalar >= 1; got {counts}")
        choices = processor.nbest_encode(texts, nbest_size=int(counts), return_type=kind)
        return [row for rows in choices for row in (rows.nbests if kind == "proto" else rows)]
    if not (counts >> 1).any():
        return processor.encode(texts, return_type=kind)
    return [
        processor.encode(text, return_type=kind, enable_sampling=count not in (0, 1), nbest_size=count, alpha=alpha)
        for text, count, alpha in zip(texts, *(np.broadcast_to(x, len(texts)).tolist() for x in (counts, alphas)))
    ]


@handles("sentencepieces.encode")
def encode(
    handle: Array, strings: Array, counts: Array, alphas: Array, adds_first: Array, adds_last: Array, reverses: Array,
    *, dtypes: tuple[DType, DType], gives_best: bool, with_offsets: bool,
) -> list[Array]:  # fmt: skip
    """The package would reverse a row before it adds the marks of its ends; TF-Text does so afterwards."""
    is_text = dtypes[0] == STRING
    with _processor_in(handle) as processor:
        kind = "proto" if with_offsets else bytes if is_text else int
        rows = _encodings(processor, items_of(strings), counts, alphas, kind, gives_best)
        marks = [[processor.bos_id()] * bool(adds_first), [processor.eos_id()] * bool(adds_last)]
        if [-1] in marks:
            raise InvalidArgumentError("add_bos and add_eos need a SentencePiece model that has those pieces")
        first, last = ([processor.id_to_piece(i).encode() if is_text else i for i in mark] for mark in marks)

    def column(values: list[list[Any]], dtype: Any, before: list[Any], after: list[Any]) -> Array:
        marked = ((before + row + after)[:: -1 if reverses else 1] for row in values)
        return np.fromiter(itertools.chain.from_iterable(marked), dtype)

    places = [[[getattr(x, side) for x in row.pieces] for row in rows] for side in ("begin", "end") if with_offsets]
    if with_offsets:
        rows = [[piece.piece.encode() if is_text else piece.id for piece in row.pieces] for row in rows]
    splits = splits_of(np.fromiter(map(len, rows), np.int64) + len(first + last), dtypes[1].numpy)
    offsets = (column(side, np.int64, [0] * len(first), [0] * len(last)) for side in places)
    return [column(rows, dtypes[0].numpy, first, last), splits, *offsets]


@handles("sentencepieces.decode")
def decode(handle: Array, values: Array, splits: Array, reverses: Array) -> list[Array]:
    bounds, items = checked_splits(splits, values.size, "input_splits").tolist(), items_of(values)
    rows = (items[start:end][:: -1 if reverses else 1] for start, end in itertools.pairwise(bounds))
    with _processor_in(handle) as processor:
        return [objects(processor.decode(row, return_type=bytes) for row in rows)]
