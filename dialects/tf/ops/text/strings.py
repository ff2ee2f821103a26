"""Ops on strings, which only the host can hold."""

from __future__ import annotations

from collections.abc import Sequence

from graphkiln.dialects.prim import folding
from graphkiln.dialects.prim.idioms import flattened, size_of, within
from graphkiln.dialects.prim.primitive import require
from graphkiln.dialects.tf import dtypes
from graphkiln.dialects.tf.lowering.registry import TfBuilder, lowers
from graphkiln.dialects.tf.ops.common import normal_axis
from graphkiln.dialects.tf.ops.host_calls import each_element, pure_call, sparse_types, text_constant, vector_type
from graphkiln.ir import dims
from graphkiln.ir.core import Value
from graphkiln.ir.types import BOOL, I32, I64, STRING, U8, DType, TensorType


@lowers("StringLength")
def string_length(b: TfBuilder, x: Value, *, unit: str) -> Value:
    return each_element(b, "strings.length", x, I32, unit=unit)


@lowers("StringStrip", handler="strings.strip")
@lowers("DecodeBase64", handler="strings.decode_base64")
def string_to_string(b: TfBuilder, x: Value, *, handler: str) -> Value:
    return each_element(b, handler, x, STRING)


@lowers("EncodeBase64")
def encode_base64(b: TfBuilder, x: Value, *, pad: bool) -> Value:
    return each_element(b, "strings.encode_base64", x, STRING, pad=pad)


@lowers("StringLower", upper=False)
@lowers("StringUpper", upper=True)
def change_case(b: TfBuilder, x: Value, *, encoding: str, upper: bool) -> Value:
    require(encoding in ("", "utf-8"), f"only utf-8 or '' (no encoding) is supported, received {encoding}")
    return each_element(b, "strings.change_case", x, STRING, upper=upper, is_utf8=bool(encoding))


def strings_equal(b: TfBuilder, x: Value, y: Value, *, wanted: bool) -> Value:
    """Whether each pair's equality is as wanted. A single string is compared as it is, not broadcast."""
    wide = b.broadcast_all([x, y])
    if all(folding.unbroadcast_constant(value) is not None for value in wide):
        return b.eq(*wide) if wanted else b.ne(*wide)
    wide = wide[::-1] if size_of(x) == 1 else wide
    other = x if size_of(x) == 1 else y if size_of(y) == 1 else wide[1]
    return each_element(b, "strings.equal", wide[0], BOOL, other, wanted=wanted)


@lowers("StringJoin")
def string_join(b: TfBuilder, parts: list[Value], *, separator: str) -> Value:
    shaped = [part for part in parts if part.tensor_type.shape]
    is_ranked = all(part.tensor_type.shape is not None for part in parts)
    shape = b.require_same_shape(shaped, "Input shapes do not match")[0].shape if shaped else () if is_ranked else None
    return pure_call(b, "strings.join", parts, [TensorType(shape, STRING)], separator=separator)[0]


@lowers("ReduceJoin")
def reduce_join(b: TfBuilder, x: Value, axes: Value, *, keep_dims: bool, separator: str) -> Value:
    """The first of the axes is joined first, so it varies fastest."""
    joined = [normal_axis(axis, x.rank, "reduction dimension") for axis in b.as_ints(axes)]
    require(len(set(joined)) == len(joined), f"Duplicate reduction dimension in {joined}")
    kept = [axis for axis in range(x.rank) if axis not in joined]
    shape = tuple(x.shape[axis] for axis in kept)
    rows = b.reshape(b.transpose(x, kept + joined[::-1]), (*shape, dims.product(x.shape[axis] for axis in joined)))
    types = [TensorType(shape, STRING)]
    (result,) = pure_call(b, "strings.join_last_axis", [rows], types, separator=separator)
    return b.reshape(result, (1 if axis in joined else n for axis, n in enumerate(x.shape))) if keep_dims else result


@lowers("UnsortedSegmentJoin")
def segment_join(b: TfBuilder, x: Value, ids: Value, num_segments: Value, *, separator: str) -> Value:
    count, row = b.require_extent(b.as_dim(num_segments)), x.shape[ids.rank :]
    x = b.require_shape(x, ids.shape + row, "data.shape must start with segment_ids.shape")
    b.check(within(b, ids, count), "segment id ", ids, " is not in [0, ", count, ")")
    operands = [b.reshape(x, (size_of(ids), dims.product(row))), flattened(b, ids), b.dims(count)]
    types = [TensorType((count, dims.product(row)), STRING)]
    (rows,) = pure_call(b, "strings.join_segments", operands, types, separator=separator)
    return b.reshape(rows, (count, *row))


def _split(b: TfBuilder, handler: str, x: Value, delimiter: Value, **attrs: int) -> list[Value]:
    operands = [b.require_rank(x, 1, what="input"), delimiter]
    return pure_call(b, handler, operands, sparse_types(STRING, 2), **attrs)


@lowers("StringSplit")
def string_split(b: TfBuilder, x: Value, delimiter: Value, *, skip_empty: bool) -> list[Value]:
    return _split(b, "strings.split_at_any", x, delimiter, skip_empty=skip_empty)


@lowers("StringSplitV2")
def string_split_v2(b: TfBuilder, x: Value, separator: Value, *, maxsplit: int) -> list[Value]:
    return _split(b, "strings.split", x, separator, most_splits=maxsplit)


@lowers("StringNGrams")
def ngrams(
    b: TfBuilder, tokens: Value, splits: Value, *, separator: str, ngram_widths: Sequence[int], left_pad: str,
    right_pad: str, pad_width: int, preserve_short_sequences: bool,
) -> list[Value]:  # fmt: skip
    require(all(width > 0 for width in ngram_widths), "ngram_widths must contain positive values")
    tokens, splits = b.require_rank(tokens, 1, what="data"), b.require_rank(splits, 1, what="data_splits")
    texts = (separator, left_pad, right_pad)
    attrs = {"widths": tuple(ngram_widths), "pad_width": pad_width, "keeps_short": preserve_short_sequences}
    types = [vector_type(STRING), splits.tensor_type]
    return pure_call(b, "strings.ngrams", [tokens, splits], types, texts=texts, **attrs)


@lowers("Substr")
def substr(b: TfBuilder, x: Value, positions: Value, sizes: Value, *, unit: str) -> Value:
    bounds = b.require_same_shape([positions, sizes], "pos and len should have the same shape")
    x, *bounds = b.broadcast_all([x, *bounds])
    return each_element(b, "strings.substring", x, STRING, *bounds, unit=unit)


@lowers("RegexFullMatch")
def regex_full_match(b: TfBuilder, x: Value, pattern: Value) -> Value:
    return each_element(b, "regexes.full_match", x, BOOL, pattern)


@lowers("StaticRegexFullMatch")
def static_regex_full_match(b: TfBuilder, x: Value, *, pattern: str) -> Value:
    return regex_full_match(b, x, text_constant(b, pattern))


@lowers("RegexReplace")
def regex_replace(b: TfBuilder, x: Value, pattern: Value, rewrite: Value, *, replace_global: bool) -> Value:
    return each_element(b, "regexes.replace", x, STRING, pattern, rewrite, everywhere=replace_global)


@lowers("StaticRegexReplace")
def static_regex_replace(b: TfBuilder, x: Value, *, pattern: str, rewrite: str, replace_global: bool) -> Value:
    return regex_replace(b, x, text_constant(b, pattern), text_constant(b, rewrite), replace_global=replace_global)


@lowers("StringToNumber")
def to_number(b: TfBuilder, x: Value, *, out_type: DType) -> Value:
    return each_element(b, "numbers.from_strings", x, out_type, dtype=out_type)


@lowers("AsString")
def as_string(
    b: TfBuilder, x: Value, *, precision: int, scientific: bool, shortest: bool, width: int, fill: str
) -> Value:
    name, has_fraction = dtypes.tf_name(x.dtype), x.dtype.kind in "fc"
    require(x.dtype.is_numeric or x.dtype == STRING, f"Type not supported: {name}")
    require(fill in ("", *" +-0#"), f'Fill argument not supported: "{fill}"')
    require(not (scientific and shortest), "Cannot select both scientific and shortest notation")
    if x.dtype.is_numeric and not has_fraction:
        require(not (scientific or shortest), f"scientific and shortest format not supported for datatype {name}")
        require(precision < 0, f"precision not supported for datatype {name}")
    conversion = "s" if x.dtype == STRING else "d"
    if has_fraction:
        conversion = f".{precision}" * (precision >= 0) + ("g" if shortest else "e" if scientific else "f")
    flag = "" if x.dtype.kind == "u" and fill in "+ " else fill
    parts = {"flag": flag, "width": str(width) * (width > 0), "conversion": conversion}
    return each_element(b, "numbers.to_strings", x, STRING, **parts)


@lowers("StringFormat")
def string_format(b: TfBuilder, tensors: list[Value], *, template: str, placeholder: str, summarize: int) -> Value:
    pieces = tuple(template.split(placeholder) if placeholder else [template])
    require(len(pieces) == len(tensors) + 1, f"the template has {len(pieces) - 1} places for {len(tensors)} tensors")
    types = [TensorType((), STRING)]
    return pure_call(b, "formatting.fill_template", tensors, types, pieces=pieces, summarize=summarize)[0]


@lowers("StringToHashBucketFast", is_legacy=False)
@lowers("StringToHashBucket", is_legacy=True)
def to_bucket(b: TfBuilder, x: Value, *, num_buckets: int, is_legacy: bool) -> Value:
    return each_element(b, "hashing.to_bucket", x, I64, buckets=num_buckets, is_legacy=is_legacy)


@lowers("StringToHashBucketStrong")
def to_keyed_bucket(b: TfBuilder, x: Value, *, num_buckets: int, key: Sequence[int]) -> Value:
    require(len(key) == 2, "Key must have 2 elements")
    return each_element(b, "hashing.to_keyed_bucket", x, I64, buckets=num_buckets, key=tuple(key))


@lowers("Fingerprint")
def fingerprint(b: TfBuilder, data: Value, method: Value) -> Value:
    count = dims.DYNAMIC if data.tensor_type.shape is None else b.require_rank(data, at_least=1, what="data").shape[0]
    return pure_call(b, "hashing.fingerprint", [data, method], [TensorType((count, 8), U8)])[0]


def _decoding(encoding: str, errors: str, replacement: int, replace_controls: bool) -> dict[str, object]:
    require(0 <= replacement <= 0x10FFFF, "replacement_char out of unicode codepoint range")
    return {"encoding": encoding, "errors": errors, "replacement": replacement, "replace_controls": replace_controls}


@lowers("UnicodeDecode", with_offsets=False)
@lowers("UnicodeDecodeWithOffsets", with_offsets=True)
def unicode_decode(
    b: TfBuilder, x: Value, *, input_encoding: str, errors: str, replacement_char: int,
    replace_control_characters: bool, Tsplits: DType, with_offsets: bool,
) -> list[Value]:  # fmt: skip
    attrs = _decoding(input_encoding, errors, replacement_char, replace_control_characters)
    splits = vector_type(Tsplits) if x.tensor_type.shape is None else vector_type(Tsplits, size_of(x) + 1)
    types = [splits, vector_type(I32), *[vector_type(I64)] * with_offsets]
    return pure_call(b, "unicode.decode", [x], types, splits_dtype=Tsplits, with_offsets=with_offsets, **attrs)


@lowers("UnicodeTranscode")
def unicode_transcode(
    b: TfBuilder, x: Value, *, input_encoding: str, output_encoding: str, errors: str, replacement_char: int,
    replace_control_characters: bool,
) -> Value:  # fmt: skip
    attrs = _decoding(input_encoding, errors, replacement_char, replace_control_characters)
    return each_element(b, "unicode.transcode", x, STRING, output=output_encoding, **attrs)


@lowers("UnicodeEncode")
def unicode_encode(
    b: TfBuilder, points: Value, splits: Value, *, errors: str, output_encoding: str, replacement_char: int
) -> Value:
    require(0 <= replacement_char <= 0x10FFFF, "replacement_char out of unicode codepoint range")
    operands = [b.require_rank(points, 1, what="input_values"), b.require_rank(splits, 1, what="input_splits")]
    types = [vector_type(STRING, b.require_extent(operands[1].shape[0] - 1, "input_splits must not be empty"))]
    attrs = {"errors": errors, "replacement": replacement_char, "output": output_encoding}
    return pure_call(b, "unicode.encode", operands, types, **attrs)[0]


@lowers("UnicodeScript")
def unicode_script(b: TfBuilder, points: Value) -> Value:
    return each_element(b, "unicode.script", points, I32)
