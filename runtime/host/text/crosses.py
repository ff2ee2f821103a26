"""Feature crosses: for each record, every way to take one value from each column, joined or hashed."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from graphkiln.ir.attributes import Array
from graphkiln.ir.errors import InvalidArgumentError
from graphkiln.ir.limits import check_allocation
from graphkiln.runtime.host.arrays import checked_splits, mapped, only_item, positions_in_rows, splits_of
from graphkiln.runtime.host.dispatch import handles
from graphkiln.runtime.host.kernels.fingerprints import chain_hashes
from graphkiln.runtime.host.text.hashing import hashes, keyed_hashes
from graphkiln.runtime.host.text.strings import joined_last_axis


class _Column(NamedTuple):
    values: Array
    lengths: Array


def _columns(operands: Iterator[Array], layout: str) -> Iterator[_Column]:
    """Each letter takes a (D)ense matrix, (R)agged values and splits, or (S)parse indices, values and shape."""
    for letter in layout:
        if letter == "D":
            matrix = next(operands)
            yield _Column(matrix.ravel(), np.full(len(matrix), matrix.shape[1]))
        elif letter == "R":
            values = next(operands)
            yield _Column(values, np.diff(checked_splits(next(operands), len(values), "row splits")))
        else:
            rows, values, count = next(operands)[:, 0], next(operands), int(next(operands)[0])
            if count < 0 or ((np.diff(rows, prepend=0, append=count - 1) < 0).any() and len(rows)):
                raise InvalidArgumentError(f"the rows of a sparse input must be in order and in [0, {count})")
            check_allocation(8 * count, "the rows of a sparse input")
            yield _Column(values, np.bincount(rows, minlength=count))


def _combinations(columns: Sequence[_Column]) -> tuple[Array, list[Array]]:
    """How many each record has, and for each column the value that each takes. The last column varies fastest."""
    if len(sizes := {len(column.lengths) for column in columns}) != 1:
        raise InvalidArgumentError(f"inputs must all have the same batch dimension size, got {sorted(sizes)}")
    lengths = [column.lengths for column in columns]
    check_allocation(int(min(8 * np.prod(lengths, 0, float).sum(), 2.0**64)), "the crosses")
    counts = np.prod(lengths, 0)
    rows, remaining = positions_in_rows(counts)
    picks = []
    for column in reversed(columns):
        remaining, place = np.divmod(remaining, column.lengths[rows])
        picks.append(splits_of(column.lengths)[rows] + place)
    return counts, picks[::-1]


def _bucketed(parts: Sequence[Array], buckets: int) -> Array:
    state = parts[0]
    for part in parts[1:]:
        chain_hashes(state, part, len(state))
    return (state.view(np.uint64) % np.uint64(buckets if buckets > 0 else (1 << 63) - 1)).view(np.int64)


@handles("crosses.joined")
def joined(separator: Array, *operands: Array, layout: str) -> list[Array]:
    """Each record's number of crosses, and the crosses."""
    columns = list(_columns(iter(operands), layout))
    counts, picks = _combinations(columns)
    texts = [values if values.dtype == object else mapped(b"%d".__mod__, values) for values, _ in columns]
    parts = np.stack([text[pick] for text, pick in zip(texts, picks)], 1)
    return [counts, joined_last_axis(parts, only_item(separator, "sep"))]


@handles("crosses.hashed")
def hashed(*operands: Array, layout: str, buckets: int, key: int) -> list[Array]:
    columns = list(_columns(iter(operands), layout))
    counts, picks = _combinations(columns)
    codes = [hashes(values) if values.dtype == object else values.astype(np.int64) for values, _ in columns]
    seeds = np.full(len(picks[0]), key % (1 << 64), np.uint64)
    return [counts, _bucketed([seeds, *(code[pick] for code, pick in zip(codes, picks))], buckets)]


@handles("crosses.salted")
def salted(buckets: Array, is_strong: Array, salt: Array, *operands: Array, layout: str) -> list[Array]:
    columns = list(_columns(iter(operands), layout))
    counts, picks = _combinations(columns)
    parts = []
    for letter, (values, _), pick in zip(layout, columns, picks):
        if values.dtype != object and (is_strong or letter == "S"):  # TensorFlow hashes only an integer's low half
            values = mapped(lambda number: (number % (1 << 32)).to_bytes(4, "little"), values)
        if values.dtype == object:
            values = keyed_hashes(values, salt.tolist()) if is_strong else hashes(values)
        parts.append(values[pick])
    return [counts, _bucketed(parts, only_item(buckets, "num_buckets"))]
