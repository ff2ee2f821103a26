"""The ops of TF-Text: normal forms, tokenisers and trimmers."""

from __future__ import annotations

import functools

from graphkiln.dialects.prim import folding
from graphkiln.dialects.prim.idioms import flattened, size_of
from graphkiln.dialects.prim.primitive import require
from graphkiln.dialects.tf.dtypes import RESOURCE, VARIANT
from graphkiln.dialects.tf.lowering.registry import TfBuilder, lowers
from graphkiln.dialects.tf.ops.arrays.searching import true_positions
from graphkiln.dialects.tf.ops.common import as_scalar
from graphkiln.dialects.tf.ops.host_calls import each_element, pure_call, vector_type
from graphkiln.dialects.tf.ops.sparse.coordinates import checked_splits, lengths_of, rows_and_columns, splits_of
from graphkiln.ir.core import Value
from graphkiln.ir.dims import Dim
from graphkiln.ir.types import I32, I64, STRING, DType, TensorType


def _splits_for(x: Value, dtype: DType = I64, extra: int = 1) -> TensorType:
    """The type of row splits with a row for each element."""
    return vector_type(dtype) if x.tensor_type.shape is None else vector_type(dtype, size_of(x) + extra)


def _vectors(b: TfBuilder, *operands: Value) -> list[Value]:
    return [b.require_rank(operand, 1) for operand in operands]


def _row_count(b: TfBuilder, splits: Value) -> Dim:
    return b.require_extent(size_of(splits) - 1, "row splits must not be empty")


@lowers("CaseFoldUTF8")
def fold_case(b: TfBuilder, x: Value) -> Value:
    return each_element(b, "normalization.fold_case", x, STRING)


@lowers("NormalizeUTF8", with_map=False)
@lowers("NormalizeUTF8WithOffsetsMap", with_map=True)
def normalize(b: TfBuilder, x: Value, *, normalization_form: str, with_map: bool) -> list[Value]:
    form = normalization_form.upper()
    require(form in ("NFC", "NFD", "NFKC", "NFKD"), f"Unknown normalization form: {normalization_form}")
    normal = each_element(b, "normalization.normalize", x, STRING, form=form)
    return [normal, each_element(b, "normalization.offsets_map", x, VARIANT, form=form)] if with_map else [normal]


@lowers("FindSourceOffsets")
def source_offsets(b: TfBuilder, maps: Value, offsets: Value, splits: Value) -> Value:
    offsets = flattened(b, offsets)
    return pure_call(b, "normalization.source_offsets", [maps, offsets, splits], [offsets.tensor_type])[0]


@lowers("RegexSplitWithOffsets")
def regex_split(b: TfBuilder, x: Value, delimiter: Value, kept: Value) -> list[Value]:
    types = [*map(vector_type, (STRING, I64, I64)), _splits_for(x)]
    return pure_call(b, "regexes.split", [x, delimiter, kept], types)


@lowers("TFText>WhitespaceTokenizeWithOffsetsV2")
def split_at_spaces(b: TfBuilder, x: Value, spaces: Value) -> list[Value]:
    types = [vector_type(STRING), _splits_for(x), vector_type(I32), vector_type(I32)]
    return pure_call(b, "tokenizers.split_at_spaces", [x, spaces], types)


@lowers("WhitespaceTokenizeWithOffsets", by_script=False)
@lowers("UnicodeScriptTokenizeWithOffsets", by_script=True)
def split_points(
    b: TfBuilder, points: Value, splits: Value, *, by_script: bool, keep_whitespace: bool = False
) -> list[Value]:
    points, splits = _vectors(b, points, splits)
    types = [*map(vector_type, (I32, splits.dtype, I64, I64)), splits.tensor_type]
    attrs = {"by_script": by_script, "keeps_spaces": keep_whitespace}
    return pure_call(b, "tokenizers.split_points", [points, splits], types, **attrs)


@lowers("WordpieceTokenizeWithOffsets")
def wordpieces(
    b: TfBuilder, words: Value, table: Value, *, suffix_indicator: str, max_bytes_per_word: int,
    max_chars_per_token: int, use_unknown_token: bool, unknown_token: str, split_unknown_characters: bool,
    output_row_partition_type: str,
) -> list[Value]:  # fmt: skip
    gives_lengths = output_row_partition_type == "row_lengths"
    types = [vector_type(STRING), _splits_for(words, extra=int(not gives_lengths)), vector_type(I64), vector_type(I64)]
    return b.host(
        "tokenizers.wordpieces", [words, table], types, mark=suffix_indicator, unknown=unknown_token,
        uses_unknown=use_unknown_token, most_bytes=max_bytes_per_word, most_characters=max_chars_per_token,
        splits_unknown=split_unknown_characters, gives_lengths=gives_lengths,
    )  # fmt: skip


@lowers("SentencepieceOp")
def open_sentencepiece(b: TfBuilder, *, model: str) -> Value:
    require(bool(model), "Model argument must be specified.")
    return pure_call(b, "sentencepieces.open", [], [TensorType((), RESOURCE)], model=model)[0]


@lowers("SentencepieceVocabSizeOp")
def sentencepiece_size(b: TfBuilder, handle: Value) -> Value:
    return pure_call(b, "sentencepieces.size", [handle], [TensorType((), I32)])[0]


@lowers("SentencepieceStringToIdOp", handler="sentencepieces.ids", dtype=I32)
@lowers("SentencepieceIdToStringOp", handler="sentencepieces.pieces", dtype=STRING)
def look_up_sentencepieces(b: TfBuilder, handle: Value, x: Value, *, handler: str, dtype: DType) -> Value:
    return each_element(b, handler, x, dtype, handle)


@lowers("SentencepieceTokenizeOp", with_offsets=False)
@lowers("SentencepieceTokenizeWithOffsetsOp", with_offsets=True)
def encode_sentencepieces(
    b: TfBuilder, handle: Value, x: Value, counts: Value, alphas: Value, *flags: Value, out_type: DType, Tsplits: DType,
    return_nbest: bool, with_offsets: bool,
) -> list[Value]:  # fmt: skip
    known = folding.constant_value(counts)
    never_samples = return_nbest or (known is not None and not (known >> 1).any())
    splits = vector_type(Tsplits) if return_nbest else _splits_for(x, Tsplits)
    return b.host(
        "sentencepieces.encode", [handle, x, counts, alphas, *(as_scalar(b, flag) for flag in flags)],
        [vector_type(out_type), splits, *[vector_type(I64)] * 2 * with_offsets], dtypes=(out_type, Tsplits),
        gives_best=return_nbest, with_offsets=with_offsets, pure=never_samples,
    )  # fmt: skip


@lowers("SentencepieceDetokenizeOp")
def decode_sentencepieces(b: TfBuilder, handle: Value, x: Value, splits: Value, *flags: Value) -> Value:
    """The marks of a row's ends have no text, so only the last flag matters."""
    types = [vector_type(STRING, _row_count(b, splits))]
    return pure_call(b, "sentencepieces.decode", [handle, x, splits, as_scalar(b, flags[-1])], types)[0]


@lowers("TFText>RoundRobinGenerateMasks")
def round_robin_masks(b: TfBuilder, most: Value, segments: list[Value], partitions: list[Value]) -> list[Value]:
    """The segments of a row take turns, so an item is kept if fewer than `most` come before it."""
    segments, most = _vectors(b, *segments), b.cast(as_scalar(b, most, "max_sequence_length"), I64)
    partitions = [
        checked_splits(b, splits, x.shape[0]) for splits, x in zip(b.require_same_shape(partitions), segments)
    ]
    lengths, masks = [lengths_of(b, splits) for splits in partitions], []
    for own, (x, splits) in enumerate(zip(segments, partitions)):
        rows, turns = rows_and_columns(b, splits, x.shape[0])
        taken = (b.min(b.gather(sizes, rows), b.add(turns, int(other < own))) for other, sizes in enumerate(lengths))
        masks.append(b.lt(functools.reduce(b.add, taken), most))
    return masks


@lowers("TFText>RoundRobinTrim")
def round_robin_trim(b: TfBuilder, most: Value, segments: list[Value], partitions: list[Value]) -> list[Value]:
    masks = round_robin_masks(b, most, segments, partitions)
    values = [b.gather(x, true_positions(b, mask)) for x, mask in zip(_vectors(b, *segments), masks)]
    kept = (splits_of(b, b.cast(mask, partitions[0].dtype)) for mask in masks)
    return [*values, *(b.gather(counts, splits) for counts, splits in zip(kept, _vectors(b, *partitions)))]


@lowers("FastBertNormalize")
def normalize_by_model(b: TfBuilder, x: Value, model: Value, *, get_offsets: bool) -> list[Value]:
    types = [(x := b.require_rank(x, 1)).tensor_type, vector_type(I64), _splits_for(x)]
    return pure_call(b, "fast_ops.normalize", [x], types, model=b.as_array(model), with_offsets=get_offsets)


@lowers("FastWordpieceTokenizeWithOffsets")
def fast_wordpieces(b: TfBuilder, x: Value, model: Value) -> list[Value]:
    types = [vector_type(STRING), vector_type(I64), _splits_for(x), vector_type(I64), vector_type(I64)]
    return pure_call(b, "fast_ops.wordpieces", [x], types, model=b.as_array(model))


@lowers("TFText>FastWordpieceDetokenize")
def join_wordpieces(b: TfBuilder, ids: Value, splits: Value, model: Value) -> Value:
    types = [vector_type(STRING, _row_count(b, splits))]
    return pure_call(b, "fast_ops.join_wordpieces", _vectors(b, ids, splits), types, model=b.as_array(model))[0]
