"""Ops on strings, as in `tf.strings`. A string tensor is an object array of bytes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from graphkiln._composites import RaggedTensor
from graphkiln._tracing.dispatch import apply, apply_all, as_tensor
from graphkiln._tracing.errors import misuse
from graphkiln._tracing.operands.common import Tensor, dtype_of, extents, of_input, op, rank_of
from graphkiln.ops import math

__all__ = [
    "as_string", "bytes_split", "format", "join", "length", "lower", "reduce_join", "regex_full_match", "regex_replace",
    "split", "strip", "substr", "to_hash_bucket", "to_hash_bucket_fast", "to_hash_bucket_strong", "to_number",
    "unicode_decode", "unicode_transcode", "upper",
]  # fmt: skip

strip = of_input("StringStrip")
lower = op(lambda input, encoding="": apply("StringLower", input, encoding=encoding))
upper = op(lambda input, encoding="": apply("StringUpper", input, encoding=encoding))
length = op(lambda input, unit="BYTE": apply("StringLength", input, unit=unit))
substr = op(lambda input, pos, len, unit="BYTE": apply("Substr", input, pos, len, unit=unit))
to_number = op(lambda input, out_type=np.float32: apply("StringToNumber", input, out_type=out_type))
to_hash_bucket = op(lambda input, num_buckets: apply("StringToHashBucket", input, num_buckets=num_buckets))
to_hash_bucket_fast = op(lambda input, num_buckets: apply("StringToHashBucketFast", input, num_buckets=num_buckets))


@op
def to_hash_bucket_strong(input: Tensor, num_buckets: int, key: Sequence[int]) -> Tensor:
    return apply("StringToHashBucketStrong", input, num_buckets=num_buckets, key=key)


@op
def as_string(
    input: Tensor,
    precision: int = -1,
    scientific: bool = False,
    shortest: bool = False,
    width: int = -1,
    fill: str = "",
) -> Tensor:
    return apply(
        "AsString", input, precision=precision, scientific=scientific, shortest=shortest, width=width, fill=fill
    )


@op
def join(inputs: Sequence[Tensor], separator: str = "") -> Tensor:
    return apply("StringJoin", inputs, separator=separator)


@op
def reduce_join(inputs: Tensor, axis: Tensor = None, keepdims: bool = False, separator: str = "") -> Tensor:
    x = as_tensor(inputs)
    return apply(
        "ReduceJoin", x, list(range(rank_of(x))) if axis is None else axis, keep_dims=keepdims, separator=separator
    )


@op
def format(template: str, inputs: Any, placeholder: str = "{}", summarize: int = 3) -> Tensor:
    tensors = list(inputs) if isinstance(inputs, list | tuple) else [inputs]
    if template.count(placeholder) != len(tensors):
        raise misuse(
            f"the template has {template.count(placeholder)} placeholders, but there are {len(tensors)} inputs"
        )
    return apply("StringFormat", tensors, template=template, placeholder=placeholder, summarize=summarize)


@op
def regex_replace(input: Tensor, pattern: Tensor, rewrite: Tensor, replace_global: bool = True) -> Tensor:
    if isinstance(pattern, str | bytes) and isinstance(rewrite, str | bytes):
        return apply("StaticRegexReplace", input, pattern=pattern, rewrite=rewrite, replace_global=replace_global)
    return apply("RegexReplace", input, pattern, rewrite, replace_global=replace_global)


@op
def regex_full_match(input: Tensor, pattern: Tensor) -> Tensor:
    if isinstance(pattern, str | bytes):
        return apply("StaticRegexFullMatch", input, pattern=pattern)
    return apply("RegexFullMatch", input, pattern)


@op
def unicode_transcode(input: Tensor, input_encoding: str, output_encoding: str, **options: Any) -> Tensor:
    return apply("UnicodeTranscode", input, input_encoding=input_encoding, output_encoding=output_encoding, **options)


def _in_rows(x: Tensor, values: Tensor, splits: Tensor) -> Any:
    """What each element of `x` has become, with a ragged axis for each of `x` but its first."""
    if not rank_of(x):
        return values
    sizes, result = extents(x), RaggedTensor(values, splits)
    for axis in reversed(range(1, len(sizes))):
        rows = apply("Range", 0, math.add(math.reduce_prod(as_tensor(sizes[:axis])), 1), 1)
        result = RaggedTensor(result, apply("Cast", math.multiply(rows, sizes[axis]), DstT=dtype_of(splits)))
    return result


def _pieces(op_type: str, input: Tensor, separator: Tensor, **attrs: Any) -> Any:
    x = as_tensor(input)
    places, values, _ = apply_all(op_type, apply("Reshape", x, [-1]), separator, **attrs)
    counts = math.unsorted_segment_sum(apply("OnesLike", places[:, 0]), places[:, 0], apply("Size", x))
    return _in_rows(x, values, apply("Pad", math.cumsum(counts), [[1, 0]]))


@op
def split(input: Tensor, sep: Tensor = None, maxsplit: int = -1) -> Any:
    """A `gk.RaggedTensor`, or for one string the vector of its pieces."""
    return _pieces("StringSplitV2", input, "" if sep is None else sep, maxsplit=maxsplit)


@op
def bytes_split(input: Tensor) -> Any:
    return _pieces("StringSplit", input, "", skip_empty=False)


@op
def unicode_decode(input: Tensor, input_encoding: str, **options: Any) -> Any:
    x = as_tensor(input)
    splits, codes = apply_all("UnicodeDecode", apply("Reshape", x, [-1]), input_encoding=input_encoding, **options)
    return _in_rows(x, codes, splits)
