"""Preprocessing layers that look tokens up in a vocabulary."""

from __future__ import annotations

import collections
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn, Self

import numpy as np

from graphkiln import ops
from graphkiln._composites import RaggedTensor, SparseTensor
from graphkiln._tracing.errors import misuse
from graphkiln._tracing.table import Table
from graphkiln.ir import limits
from graphkiln.ir.attributes import Array
from graphkiln.keras._core import ragged
from graphkiln.keras._core.configured import as_config
from graphkiln.keras._core.policy import is_float
from graphkiln.keras._core.scopes import calling, reading
from graphkiln.keras._models.inputs import as_values
from graphkiln.keras.layers._preprocessing.categories import hashed, salt_of
from graphkiln.keras.layers._preprocessing.encoding import Encoding
from graphkiln.keras.layers._preprocessing.scaling import batches_to_adapt
from graphkiln.runtime.files.access import reporting

_ASSET = "vocabulary.txt"
_BYTES_OF_A_TOKEN = 8


class Unread(str):
    """The path of a vocabulary, as a config has it. A model's file must not make us read another file."""


def with_path_unread(config: Mapping[str, Any]) -> dict[str, Any]:
    path = config.get("vocabulary")
    return {**config, "vocabulary": Unread(os.fsdecode(path))} if isinstance(path, str | bytes) else dict(config)


class _Lookup(Encoding):
    """First comes the index of the mask token if the output is 'int', then those for unknown tokens, then the rest."""

    max_tokens: Any = None
    num_oov_indices: int = 1
    mask_token: Any = None
    oov_token: Any = None
    vocabulary: Any = None
    idf_weights: Any = None
    invert: bool = False
    output_mode: str = "int"
    pad_to_max_tokens: bool = False
    sparse: bool = False
    encoding: str = "utf-8"
    salt: Any = None
    oov_method: str = "floormod"
    vocabulary_dtype: str = "string"

    _modes = ("int", "one_hot", "multi_hot", "count", "tf_idf")
    _ignored = ("has_input_vocabulary", "has_static_table")
    _not_in_keras3 = ("encoding", "salt", "oov_method", "vocabulary_dtype")
    _autocasts = False

    def __init__(self, *args: Any, vocabulary_size: int | None = None, **kwargs: Any) -> None:
        self._saved_size = vocabulary_size
        """What a config says, ahead of the vocabulary itself."""
        self._table: Table | None = None
        self._tokens: list[Any] = []
        self._idf: Array | None = None
        super().__init__(*args, **kwargs)

    def _prepare(self) -> None:
        super()._prepare()
        self._check_count("max_tokens", 2, may_be_none=True)
        self._check_count("num_oov_indices", 0)
        self._check_count("_saved_size", 0, may_be_none=True)
        self._check_choice("oov_method", "floormod", "farmhash")
        limits.make_constant(self.num_oov_indices * _BYTES_OF_A_TOKEN, "the places for unknown tokens")
        if self.pad_to_max_tokens and self.max_tokens is None:
            raise misuse("pad_to_max_tokens needs max_tokens")
        if self.invert and self.output_mode != "int":
            raise misuse(f"invert needs the output_mode 'int', got {self.output_mode!r}")
        self.salt = salt_of(self.salt)
        self._first_unknown = int(self.mask_token is not None and self.output_mode == "int")
        self._first_known = self._first_unknown + self.num_oov_indices
        self._more_in_hdf5 = reading.is_keras2 * ((self.output_mode == "tf_idf") + (self.vocabulary is None))
        if self.vocabulary is not None and not isinstance(self.vocabulary, Unread):
            self.set_vocabulary(self.vocabulary, self.idf_weights)
        elif self.idf_weights is not None and self.vocabulary is None:
            raise misuse("idf_weights needs a vocabulary")

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Self:
        return cls(**with_path_unread(config))

    def _children(self) -> Mapping[str, Any]:
        """None, so that nothing searches a long vocabulary for layers."""
        return {}

    # The vocabulary.

    def _as_keys(self, tokens: Any) -> list[Any]:
        """Bytes or whole numbers."""
        raise NotImplementedError

    def _special_tokens(self) -> list[Any]:
        return [self.mask_token] * self._first_unknown + [self.oov_token] * self.num_oov_indices

    def _key(self, token: Any) -> Any:
        return None if token is None else self._as_keys([token])[0]

    def set_vocabulary(self, vocabulary: Any, idf_weights: Any = None) -> None:
        """From tokens, which may start with the special ones, or from the path of a file with one on each line."""
        if (idf_weights is None) == (self.output_mode == "tf_idf"):
            raise misuse("a vocabulary comes with idf_weights if, and only if, the output_mode is 'tf_idf'")
        if isinstance(vocabulary, str | os.PathLike):
            with reporting(str(vocabulary)):
                vocabulary = _lines(Path(vocabulary).read_bytes())
        tokens = self._without_specials(given := self._as_keys(vocabulary))
        if not given:
            raise misuse("the vocabulary is empty")
        weights = None if idf_weights is None else np.asarray(idf_weights, np.float32)
        if weights is not None and weights.shape != (len(given),):
            raise misuse(f"the vocabulary has {len(given)} tokens, but idf_weights has the shape {weights.shape}")
        self._take(tokens)
        if weights is not None:
            self._take_idf(weights if len(given) > len(tokens) else self._with_mean_for_unknown(weights))

    def _without_specials(self, keys: list[Any]) -> list[Any]:
        mask, unknown = self._key(self.mask_token), self._key(self.oov_token)
        specials = [mask] * self._first_unknown + [unknown] * self.num_oov_indices
        return keys[len(specials) :] if keys[: len(specials)] == specials else keys

    def _take(self, tokens: list[Any]) -> None:
        counts, size = collections.Counter(tokens), self._first_known + len(tokens)
        if len(counts) < len(tokens):
            raise misuse(f"the vocabulary has the token {counts.most_common(1)[0][0]!r} more than once")
        for role in ("mask_token", *["oov_token"] * self.invert):
            if self._key(getattr(self, role)) in counts:
                raise misuse(f"the {role} {getattr(self, role)!r} is in the vocabulary, and not in its place in front")
        if self.max_tokens is not None and size > self.max_tokens:
            raise misuse(f"with the special tokens the vocabulary has {size}, but max_tokens is {self.max_tokens}")
        pair = np.array(tokens, self._token_dtype()), np.arange(self._first_known, size, dtype=np.int64)
        self._table, self._tokens = Table(*pair[:: -1 if self.invert else 1]), tokens
        self._edited()

    def _with_mean_for_unknown(self, weights: Array) -> Array:
        return np.pad(weights, (self._first_known, 0), constant_values=weights.mean())

    def _take_idf(self, weights: Any) -> None:
        if np.ndim(weights) != 1:
            raise misuse(f"idf_weights must be a vector, got the shape {np.shape(weights)}")
        self._idf = np.array(weights, np.float32)
        self._edited()

    def _token_dtype(self) -> Any:
        return object if self.vocabulary_dtype == "string" else np.int64

    def get_vocabulary(self, include_special_tokens: bool = True) -> list[Any]:
        tokens = [*self._special_tokens() * include_special_tokens, *self._tokens]
        return [token.decode(self.encoding) if isinstance(token, bytes) else token for token in tokens]

    def vocabulary_size(self) -> int:
        return self._first_known + len(self._tokens)

    def adapt(self, data: Any, batch_size: int | None = None, steps: int | None = None) -> None:
        """Take the commonest tokens of the data. For 'tf_idf', each row is a document."""
        self._adapt(as_values(np.array(x) if isinstance(x, list) else x) for x in batches_to_adapt(data, steps))

    def _adapt(self, batches: Iterable[Any]) -> None:
        if self.vocabulary is not None:
            raise misuse(f"the layer '{self.name}' was given its vocabulary, so it cannot adapt")
        counts, in_documents, documents = collections.Counter[Any](), collections.Counter[Any](), 0
        for batch in batches:
            counts.update(self._as_keys(np.ravel(ragged.values_of(batch))))
            for row in _documents(batch) if self.output_mode == "tf_idf" else ():
                in_documents.update(set(self._as_keys(np.ravel(row))))
                documents += 1
        found = counts.keys() - {self._key(self.mask_token), self._key(self.oov_token)}
        if not found:
            raise misuse("adapt got no tokens")
        tokens = sorted(found, key=lambda token: (counts[token], token), reverse=True)
        self._take(tokens[: self.max_tokens and max(self.max_tokens - self._first_known, 0)])
        if self.output_mode == "tf_idf":
            frequencies = np.array([in_documents[token] for token in self._tokens])
            self._take_idf(self._with_mean_for_unknown(np.log1p(documents / (1 + frequencies))))

    # Calls.

    def _input_dtype(self) -> str:
        return "int64" if self.invert else self.vocabulary_dtype

    def _refuse_without_vocabulary(self) -> NoReturn:
        if isinstance(self.vocabulary, Unread):
            raise misuse(
                f"its config names the file '{self.vocabulary}' for the vocabulary, which is not read. Load the model "
                "with gk.keras, and give the file to the layer's set_vocabulary"
            )
        raise misuse(
            "it has no vocabulary; call its adapt or set_vocabulary first. Of Keras's files, only a .keras file keeps "
            "a vocabulary that was set in these ways"
        )

    def _depth(self) -> int:
        if not (depth := self.max_tokens if self.pad_to_max_tokens else self._size()):
            self._refuse_without_vocabulary()
        return int(depth)

    def _size(self) -> int | None:
        return self._saved_size if self._table is None else self.vocabulary_size()

    def call(self, x: Any) -> Any:
        if self._table is None and not calling.is_inferring:
            self._refuse_without_vocabulary()
        if ((given := as_config(ragged.values_of(x).dtype)) == "string") != (self._input_dtype() == "string"):
            raise misuse(f"it takes tensors of dtype {self._input_dtype()}, got {given}")
        found = ragged.on_values(self._inverted if self.invert else self._indices, x)
        if self.invert:
            return found
        is_own = self._is_keras2 and self.dtype != "string" and is_float(self.dtype) == (self.output_mode != "int")
        is_whole = self.output_mode == "int" or not (self._is_keras2 or self.output_mode == "tf_idf")
        dtype = self.compute_dtype if is_own else "int64" if is_whole else "float32"
        encoded = self._encoded(found, 0 if self.output_mode == "int" else self._depth(), dtype)
        return self._weighted(encoded) if self.output_mode == "tf_idf" and not calling.is_inferring else encoded

    def _found(self, keys: Any, default: Any) -> Any:
        return ops.fill(ops.shape(keys), default) if self._table is None else self._table.find(keys, default)

    def _inverted(self, indices: Any) -> Any:
        indices = ops.cast(indices, np.int64)
        tokens = self._found(indices, np.array(self._key(self.oov_token), self._token_dtype()))
        if self.mask_token is not None:
            tokens = ops.where(ops.equal(indices, 0), self._key(self.mask_token), tokens)
        return ops.cast(tokens, self.vocabulary_dtype)

    def _indices(self, tokens: Any) -> Any:
        tokens = tokens if tokens.dtype == object else ops.cast(tokens, np.int64)
        indices = self._found(tokens, np.int64(self._first_unknown if self.num_oov_indices == 1 else -1))
        if self.num_oov_indices > 1:
            is_hashed = tokens.dtype == object or self.oov_method == "farmhash"
            places = hashed(tokens, self.num_oov_indices, self.salt) if is_hashed else tokens % self.num_oov_indices
            indices = ops.where(indices < 0, places + self._first_unknown, indices)
        if self.mask_token is not None:  # encoding passes over a negative index
            indices = ops.where(
                ops.equal(tokens, self._key(self.mask_token)), 0 if self._first_unknown else -2, indices
            )
        if not self.num_oov_indices and self._table is not None:
            words = "With num_oov_indices=0 all inputs must be in the vocabulary. The number that are not is"
            unknown = ops.count_nonzero(ops.equal(indices, -1))
            ops.Assert(ops.equal(unknown, 0), [words, unknown])
        return indices

    def _padded_idf(self) -> Array:
        if self._idf is None or len(self._idf) not in (self.vocabulary_size(), self._depth()):
            found = "none" if self._idf is None else len(self._idf)
            raise misuse(f"it needs idf weights for {self.vocabulary_size()} tokens, but has {found}")
        limits.make_constant(4 * (self._depth() - len(self._idf)), "the padding of the idf weights")
        return np.pad(self._idf, (0, self._depth() - len(self._idf)))

    def _weighted(self, counts: Any) -> Any:
        weights = ops.cast(self._padded_idf(), ragged.values_of(counts).dtype)
        if isinstance(counts, SparseTensor):
            weights = ops.gather(weights, counts.indices[:, -1])
        return ragged.on_values(lambda x: x * weights, counts)

    # Files.

    def _is_in_config(self) -> bool:
        """One that was given is. So is one that Keras 3 cannot load from lines: with line breaks, or padded weights."""
        if self._table is None:
            return False
        texts = (token for token in self.get_vocabulary(False) if isinstance(token, str))
        is_padded = self._idf is not None and self._depth() > self.vocabulary_size()
        return self.vocabulary is not None or is_padded or any(text.splitlines() != [text] for text in texts)

    def get_config(self) -> dict[str, Any]:
        own: dict[str, Any] = {"vocabulary": None, "idf_weights": None}
        if self._is_in_config():
            own["vocabulary"] = self.get_vocabulary(self._idf is not None)
            own["idf_weights"] = None if self._idf is None else self._idf[: self.vocabulary_size()].tolist()
        return super().get_config() | own | {"vocabulary_size": self._size()}

    def _assets(self) -> dict[str, bytes]:
        if self._table is None:
            self._refuse_without_vocabulary()
        return {} if self._is_in_config() else {_ASSET: "\n".join(map(str, self.get_vocabulary())).encode()}

    def _load_assets(self, assets: Mapping[str, bytes]) -> None:
        if _ASSET not in assets or self._table is not None:
            return
        tokens = self._without_specials(self._as_keys(_lines(assets[_ASSET])))
        if self._saved_size not in (None, size := self._first_known + len(tokens)):
            raise misuse(f"its vocabulary should have {self._saved_size} tokens, but the file has {size} lines")
        if tokens:
            self._take(tokens)

    def save_own_variables(self, store: dict[str, Any]) -> None:
        if self.output_mode == "tf_idf" and self._table is not None:
            store["idf_weights"] = self._padded_idf()

    def load_own_variables(self, store: Mapping[str, Any]) -> None:
        """Keras 2's weights are the idf weights, the tokens without the special ones, and counts that `adapt` used."""
        for array in map(np.asarray, store.values()):
            if array.dtype.kind == "f":
                self._take_idf(array)
            elif array.ndim:
                self._take(self._as_keys(array))

    def set_weights(self, weights: Sequence[Any]) -> None:
        """It takes what Keras 2's `get_weights` gives."""
        self.load_own_variables({str(position): array for position, array in enumerate(weights)})


def _lines(content: bytes) -> list[bytes]:
    """Only a line feed ends a line, with or without the carriage return that Windows puts before it."""
    try:
        return [
            line.encode() for line in content.decode("utf-8-sig").replace("\r\n", "\n").removesuffix("\n").split("\n")
        ]
    except UnicodeDecodeError as error:
        raise misuse(f"the vocabulary's file is not UTF-8: {error}") from None


def _documents(batch: Any) -> Iterable[Any]:
    if isinstance(batch, SparseTensor):
        return np.split(batch.values, np.searchsorted(batch.indices[:, 0], np.arange(1, batch.dense_shape[0])))
    if isinstance(batch, RaggedTensor):
        return (np.array(row, batch.flat_values.dtype) for row in batch.to_list())
    return list(np.atleast_1d(batch))


class StringLookup(_Lookup):
    oov_token = "[UNK]"

    def _prepare(self) -> None:
        self._check_choice("vocabulary_dtype", "string")
        super()._prepare()

    def _as_keys(self, tokens: Any) -> list[Any]:
        items = tokens if isinstance(tokens, list) else np.asarray(tokens).tolist()
        if not isinstance(items, list) or not all(isinstance(token, str | bytes) for token in items):
            raise misuse(f"the tokens must be a list of strings, got {tokens!r:.80}")
        return [token.encode() if isinstance(token, str) else bytes(token) for token in items]


class IntegerLookup(_Lookup):
    oov_token = -1
    vocabulary_dtype = "int64"

    _renamed = {"max_values": "max_tokens", "mask_value": "mask_token", "oov_value": "oov_token"}

    def _prepare(self) -> None:
        self._check_choice("vocabulary_dtype", "int64", "int32")
        self.mask_token, self.oov_token = self._key(self.mask_token), self._key(self.oov_token)
        super()._prepare()

    def _as_keys(self, tokens: Any) -> list[Any]:
        try:
            return np.array(list(map(int, tokens)), np.int64).tolist()  # type: ignore[no-any-return]
        except (TypeError, ValueError, OverflowError):
            raise misuse(f"the tokens must be a list of whole numbers, got {tokens!r:.80}") from None
