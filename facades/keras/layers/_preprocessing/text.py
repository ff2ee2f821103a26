"""`TextVectorization`."""

from __future__ import annotations

import math
import string
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from graphkiln import ops
from graphkiln._composites import RaggedTensor
from graphkiln._tracing.errors import misuse
from graphkiln._tracing.function import Function
from graphkiln._tracing.operands.common import extents
from graphkiln.keras._core import ragged
from graphkiln.keras._core.lookup import all_or_missing, function_of
from graphkiln.keras._core.structures import is_composite
from graphkiln.keras._models.inputs import as_values
from graphkiln.keras.layers._preprocessing.encoding import Encoding
from graphkiln.keras.layers._preprocessing.lookups import StringLookup, with_path_unread
from graphkiln.keras.layers._preprocessing.scaling import batches_to_adapt

_PUNCTUATION = "[" + "".join(f"\\{mark}" for mark in string.punctuation) + "]"
_CHOICES = {
    "standardize": ("lower_and_strip_punctuation", "lower", "strip_punctuation", None),
    "split": ("whitespace", "character", None),
}
_LONGEST_NGRAM = 1000
_OF_THE_LOOKUP = ("max_tokens", "output_mode", "pad_to_max_tokens", "vocabulary", "idf_weights", "sparse", "encoding")


class TextVectorization(Encoding):
    """Strings are standardized, split, joined into n-grams and looked up. The first two steps may be functions."""

    max_tokens: Any = None
    standardize: Any = "lower_and_strip_punctuation"
    split: Any = "whitespace"
    ngrams: Any = None
    output_mode: str = "int"
    output_sequence_length: Any = None
    pad_to_max_tokens: bool = False
    vocabulary: Any = None
    idf_weights: Any = None
    sparse: bool = False
    ragged: bool = False
    encoding: str = "utf-8"

    _modes = StringLookup._modes
    _ignored = ("has_input_vocabulary",)

    def __init__(self, *args: Any, vocabulary_size: int | None = None, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        shared = {name: getattr(self, name) for name in _OF_THE_LOOKUP}
        self._lookup_layer = StringLookup(
            **shared, mask_token="", vocabulary_size=vocabulary_size, name=self.name, dtype="string"
        )

    def _prepare(self) -> None:
        super()._prepare()
        for name, choices in _CHOICES.items():
            if not callable(getattr(self, name)):
                self._check_choice(name, *choices)
        if self._is_keras2 and self.max_tokens is None:  # for a long time it was True by default
            self.pad_to_max_tokens = False
        self._check_count("output_sequence_length", may_be_none=True)
        if self.output_mode != "int" and (self.ragged or self.output_sequence_length):
            raise misuse(f"ragged and output_sequence_length need the output_mode 'int', got {self.output_mode!r}")
        widths = [self.ngrams] if isinstance(self.ngrams, int) else self.ngrams
        if widths is not None and not (
            isinstance(widths, list | tuple) and widths and all(n in range(1, _LONGEST_NGRAM + 1) for n in widths)
        ):
            raise misuse(f"ngrams takes a length from 1 to {_LONGEST_NGRAM}, or several, got {self.ngrams!r:.80}")
        self._widths = list(range(1, self.ngrams + 1)) if isinstance(self.ngrams, int) else widths

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Self:
        names = [name for name, choices in _CHOICES.items() if config.get(name) not in choices]
        found = all_or_missing(lambda name: function_of(config[name], {}, f"a custom function to {name} text"), names)
        return cls(**with_path_unread(config) | dict(zip(names, found)))

    def _children(self) -> Mapping[str, Any]:
        return {"_lookup_layer": self._lookup_layer}

    def _input_dtype(self) -> str:
        return "string"

    def _tokens(self, x: Any) -> Any:
        if (dtype := ragged.values_of(x).dtype).kind != "O":
            raise misuse(f"it takes strings, got {dtype}")
        if callable(self.standardize):
            x = self.standardize(x)
        if self.standardize in ("lower", "lower_and_strip_punctuation"):
            x = ragged.on_values(ops.strings.lower, x)
        if self.standardize in ("strip_punctuation", "lower_and_strip_punctuation"):
            x = ragged.on_values(lambda texts: ops.strings.regex_replace(texts, _PUNCTUATION, ""), x)
        if self.split is not None:
            if is_composite(x) or x.shape[1:][-1:] not in ((), (1,), (None,)):
                raise misuse("to be split, the strings must be in a dense vector, or in a tensor whose last axis is 1")
            x = ops.squeeze(x, [-1]) if len(x.shape) > 1 else x
            x = {"whitespace": ops.strings.split, "character": _characters}.get(self.split, self.split)(x)
        return x if self._widths is None else _ngrams(x, self._widths)

    def call(self, texts: Any) -> Any:
        y, length = self._lookup_layer(self._tokens(texts)), self.output_sequence_length
        if self.output_mode != "int" or (length is None and (self.ragged or not isinstance(y, RaggedTensor))):
            return y
        if isinstance(y, RaggedTensor):
            if self.ragged:
                return ragged.from_dense(ragged.to_dense(y, 0, [None, length]), ragged.row_lengths(y))
            outer = [None] * (ragged.rank(y) - 1) if is_composite(texts) else texts.shape[: ragged.rank(y) - 1]
            return ops.ensure_shape(ragged.to_dense(y, 0, [*[None] * len(outer), length]), [*outer, length])
        y = y[..., :length]
        padded = ops.pad(y, [*[[0, 0]] * (len(y.shape) - 1), [0, length - extents(y)[-1]]])
        return y if self.ragged else ops.ensure_shape(padded, [*y.shape[:-1], length])

    def adapt(self, data: Any, batch_size: int | None = None, steps: int | None = None) -> None:
        """Take the commonest tokens of these texts."""
        tokens = Function(self._tokens, reduce_retracing=True)
        batches = (as_values(np.array(x, object) if isinstance(x, list) else x) for x in batches_to_adapt(data, steps))
        self._lookup_layer._adapt(tokens(x if is_composite(x) or x.ndim > 1 else x.reshape(-1, 1)) for x in batches)

    def get_vocabulary(self, include_special_tokens: bool = True) -> list[str]:
        return self._lookup_layer.get_vocabulary(include_special_tokens)

    def set_vocabulary(self, vocabulary: Any, idf_weights: Any = None) -> None:
        self._lookup_layer.set_vocabulary(vocabulary, idf_weights)

    def vocabulary_size(self) -> int:
        return self._lookup_layer.vocabulary_size()

    def set_weights(self, weights: Sequence[Any]) -> None:
        self._lookup_layer.set_weights(weights)

    def get_config(self) -> dict[str, Any]:
        inner = self._lookup_layer.get_config()
        return super().get_config() | {name: inner[name] for name in ("vocabulary", "idf_weights", "vocabulary_size")}

    # Keras files the state twice, under this layer and under the inner one.

    def save_own_variables(self, store: dict[str, Any]) -> None:
        self._lookup_layer.save_own_variables(store)

    def load_own_variables(self, store: Mapping[str, Any]) -> None:
        self._lookup_layer.load_own_variables(store)

    def _assets(self) -> dict[str, bytes]:
        return self._lookup_layer._assets()

    def _load_assets(self, assets: Mapping[str, bytes]) -> None:
        self._lookup_layer._load_assets(assets)


def _characters(texts: Any) -> Any:
    def written(codes: Any) -> Any:
        return ops.raw.UnicodeEncode(codes, ops.range(ops.size(codes, np.int64) + 1), output_encoding="UTF-8")

    return ragged.on_values(written, ops.strings.unicode_decode(texts, "UTF-8"))


def _ngrams(x: Any, widths: Sequence[int]) -> Any:
    """Along the last axis."""
    if isinstance(x, RaggedTensor) and ragged.rank(x) > 2:
        return RaggedTensor(_ngrams(x.values, widths), x.row_splits)
    if not isinstance(x, RaggedTensor):
        *outer, length = extents(x)
        rows = RaggedTensor(ops.reshape(x, [-1]), ops.cast(ops.range(math.prod(outer) + 1) * length, np.int64))
        count = ops.reduce_sum(ops.maximum(length + 1 - ops.constant(widths), 0))
        return ops.reshape(_ngrams(rows, widths).values, [*outer, count])
    joined = ops.raw.StringNGrams(
        x.values, x.row_splits, separator=" ", ngram_widths=widths, left_pad="", right_pad="", pad_width=0,
        preserve_short_sequences=False,
    )  # fmt: skip
    return RaggedTensor(*joined)
