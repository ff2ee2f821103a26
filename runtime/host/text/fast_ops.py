"""TF-Text's Fast ops, whose vocabularies and tables come in a model."""

from __future__ import annotations

import itertools

import numpy as np

from graphkiln.ir.attributes import Array, bytes_to_text, text_to_bytes
from graphkiln.ir.errors import FailedPreconditionError, OutOfRangeError
from graphkiln.runtime.executable import Handler
from graphkiln.runtime.host.arrays import check_text, checked_splits, mapped, objects, splits_of
from graphkiln.runtime.host.dispatch import prepares
from graphkiln.runtime.host.kernels import wordpieces
from graphkiln.runtime.host.text.fast_models import reading
from graphkiln.runtime.host.text.re2_binding import compiled
from graphkiln.runtime.host.text.regexes import spans_between, tokens_at
from graphkiln.runtime.host.text.tokenizers import SPACES, any_of, cut
from graphkiln.runtime.state.resources import Resources

_IS_REPLACED = 1 << 30
_PUNCTUATION_OR_HAN = (
    rb"[[:punct:]\pP\x{3400}-\x{4DBF}\x{4E00}-\x{9FFF}\x{F900}-\x{FAFF}\x{20000}-\x{2A6DF}\x{2A700}-\x{2CEAF}"
    rb"\x{2F800}-\x{2FA1F}]"
)


@prepares("fast_ops.wordpieces")
def cut_by_model(_: Resources, *, model: Array) -> Handler:
    """The model's trie holds the vocabulary. Its failure links are only another way to find the same pieces."""
    with reading(model) as fields:
        mark, unknown, unknown_id = fields.vector(5).tobytes(), fields.vector(6).tobytes(), fields.number(7)
        most_bytes, finds_words = fields.number(4), fields.number(10, "u1")
        tokens = fields.trie(0, (mark, fields.number(3)))  # the way to the mark may be cut
        if len(mark_alone := fields.vector(8, "<i4")) == 1:
            tokens[mark] = int(mark_alone[0])
    ids = ((token, value >> 8 & 0x3FFFFF) for token, value in tokens.items())
    vocabulary = {token: number for token, number in ids if number != unknown_id or token == unknown}
    longest = max(map(len, vocabulary), default=1)
    delimiters = compiled(any_of(SPACES) + b"+|" + _PUNCTUATION_OR_HAN), compiled(_PUNCTUATION_OR_HAN)

    def handler(strings: Array) -> list[Array]:
        words = strings = strings.ravel()
        if finds_words:
            spans = spans_between(strings, *delimiters)
            words = tokens_at(strings, *spans)
        pieces, ids, starts, ends, splits = cut(words, vocabulary, mark, unknown, most_bytes, longest, False)
        ids[ids == wordpieces.UNKNOWN] = unknown_id
        if finds_words:
            shifts = spans[0].repeat(splits[1:] - splits[:-1])
            starts, ends, splits = starts + shifts, ends + shifts, splits[spans[2]]
        return [pieces, ids, splits, starts, ends]

    return handler


@prepares("fast_ops.join_wordpieces")
def join_wordpieces(_: Resources, *, model: Array) -> Handler:
    with reading(model) as fields:
        if not fields.number(11, "u1"):
            raise FailedPreconditionError("the tokenizer must be built with support_detokenization=True")
        mark, tokens = fields.vector(5).tobytes(), list(zip(fields.strings(12), fields.vector(13).tolist()))
    leading = [mark * is_suffix + token for token, is_suffix in tokens]
    following = [b" " * (not is_suffix) + token for token, is_suffix in tokens]
    longest = max(map(len, leading), default=0)

    def handler(ids: Array, splits: Array) -> list[Array]:
        bounds, listed = checked_splits(splits, len(ids), "input_row_splits").tolist(), ids.tolist()
        if (is_bad := (ids < 0) | (ids >= len(tokens))).any():
            raise OutOfRangeError(f"Token ID out of bounds: {ids[is_bad][0]}")
        check_text(len(ids) * longest)
        rows = (listed[start:end] for start, end in itertools.pairwise(bounds))
        return [objects(b"".join([leading[row[0]], *(following[i] for i in row[1:])]) if row else b"" for row in rows)]

    return handler


@prepares("fast_ops.normalize")
def normalize(_: Resources, *, model: Array, with_offsets: bool) -> Handler:
    """The model says what replaces each character. Each byte of that has the character's offset."""
    with reading(model) as fields:
        pool, values = fields.vector(3).tobytes(), {b"\0": fields.number(2), **fields.trie(1)}
        spans = {
            ord(bytes_to_text(key)): divmod(value ^ _IS_REPLACED, 64)
            for key, value in values.items()
            if value & _IS_REPLACED
        }
    table = {point: chr(point) for point in range(128)}  # a miss costs `translate` an exception
    table |= {point: bytes_to_text(pool[start : start + size]) for point, (start, size) in spans.items()}

    def offsets_in(string: bytes) -> list[int]:
        offsets, start = list[int](), 0
        for character in bytes_to_text(string):
            old, new = text_to_bytes(character), text_to_bytes(character.translate(table))
            offsets += range(start, start + len(old)) if old == new else [start] * len(new)
            start += len(old)
        return [*offsets, start]

    def handler(strings: Array) -> list[Array]:
        rows = mapped(offsets_in, strings) if with_offsets else strings[:0]
        lengths = mapped(len, rows, np.int64) if with_offsets else np.zeros(len(strings), np.int64)
        normal = mapped(lambda string: text_to_bytes(bytes_to_text(string).translate(table)), strings)
        return [normal, np.fromiter(itertools.chain.from_iterable(rows), np.int64), splits_of(lengths)]

    return handler
