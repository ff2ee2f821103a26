"""Preprocessing layers that put values into categories, with no vocabulary."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from graphkiln import ops
from graphkiln._tracing.errors import misuse
from graphkiln.ir.attributes import Array
from graphkiln.keras._core import ragged
from graphkiln.keras._core.policy import is_float
from graphkiln.keras._core.scopes import calling, reading
from graphkiln.keras._core.structures import is_composite
from graphkiln.keras.layers._preprocessing.encoding import Encoding
from graphkiln.keras.layers._preprocessing.scaling import batches_to_adapt

_KEY_OF_CROSSES = 0xDECAFCAFFE
"""TensorFlow's default in `tf.sparse.cross_hashed`."""


class CategoryEncoding(Encoding):
    num_tokens: int
    output_mode: str = "multi_hot"

    _modes = ("one_hot", "multi_hot", "count")
    _renamed = {"max_tokens": "num_tokens"}

    def _prepare(self) -> None:
        super()._prepare()
        self._check_count("num_tokens")

    def call(self, ids: Any, count_weights: Any = None) -> Any:
        if count_weights is not None and self.output_mode != "count":
            raise misuse("count_weights needs the output_mode 'count'")
        if self._is_keras2:
            values = ops.cast(ragged.values_of(ids), np.int64)
            words = f"Input values must be in the range 0 <= values < num_tokens with num_tokens={self.num_tokens}"
            ops.Assert(ops.reduce_all((values >= 0) & (values < self.num_tokens)), [words])
        return self._encoded(ids, self.num_tokens, self.compute_dtype if self._is_keras2 else self.dtype, count_weights)


class Discretization(Encoding):
    """A bin includes its lower boundary. `adapt` puts the boundaries at quantiles."""

    bin_boundaries: Any = None
    num_bins: Any = None
    epsilon: float = 0.01

    def __init__(self, *args: Any, bins: Any = None, **kwargs: Any) -> None:
        older = {} if bins is None else {"num_bins" if isinstance(bins, int) else "bin_boundaries": bins}
        super().__init__(*args, **kwargs | older)

    def _prepare(self) -> None:
        super()._prepare()
        self._check_count("num_bins", may_be_none=True)
        if self.bin_boundaries is not None:
            self.bin_boundaries = np.asarray(self.bin_boundaries, float).ravel().tolist()
            if self.bin_boundaries != sorted(self.bin_boundaries):
                raise misuse(f"bin_boundaries must be sorted, got {self.bin_boundaries}")
        elif self.num_bins is None:
            raise misuse("Discretization needs bin_boundaries, or num_bins to adapt to")
        self._more_in_hdf5 = int(reading.is_keras2 and self.bin_boundaries is None)

    def call(self, x: Any) -> Any:
        if self.bin_boundaries is None and not calling.is_inferring:
            raise misuse("it has no boundaries yet; call its `adapt` first")

        def bins(values: Any) -> Any:
            is_narrow = values.dtype.itemsize < 4 or values.dtype.kind == "u"
            values = ops.cast(values, np.float32 if is_float(values.dtype) else np.int64) if is_narrow else values
            return ops.raw.Bucketize(values, boundaries=self.bin_boundaries or [])

        depth = math.ceil(1 / (1 / self.num_bins)) if self.bin_boundaries is None else len(self.bin_boundaries) + 1
        dtype = self.compute_dtype
        if self.output_mode == "int" and (not self._is_keras2 or is_float(dtype)):
            dtype = "int64" if self._is_keras2 else "int32"
        return self._encoded(ragged.on_values(bins, x), depth, dtype)

    def _input_dtype(self) -> str:
        return "float32"

    def adapt(self, data: Any, batch_size: int | None = None, steps: int | None = None) -> None:
        """It keeps about 1 / `epsilon` of the values, each with the number that it stands for."""
        if self.num_bins is None or not 0 < self.epsilon <= 1:
            raise misuse("to adapt, Discretization needs num_bins, and an epsilon between 0 and 1")
        summary = np.zeros((2, 0), np.float32)
        for batch in batches_to_adapt(data, steps):
            values = np.sort(np.asarray(batch, np.float32), axis=None)
            step = max(values.size / (1 / self.epsilon), 1)
            kept = values[int(step - 1) :: int(step)]
            summary = np.hstack([[kept, np.full_like(kept, step)], summary])
            summary = _quantiles(summary[:, summary[0].argsort()], self.epsilon)
        if not summary.size:
            raise misuse("adapt got no data")
        self._take(summary)

    def _take(self, summary: Array) -> None:
        if summary.ndim != 2 or len(summary) != 2:
            raise misuse(f"its summary of the data must have 2 rows, but has the shape {summary.shape}")
        if summary.size:
            self.bin_boundaries = _quantiles(summary, 1 / self.num_bins)[0, :-1].tolist()

    def load_own_variables(self, store: Mapping[str, Any]) -> None:
        """Keras 2 saves the summary that it has adapted to, and not the boundaries."""
        if "0" in store and self.num_bins is not None:
            self._take(np.asarray(store["0"]))

    def get_config(self) -> dict[str, Any]:
        return {key: value for key, value in super().get_config().items() if key != "trainable"}


def _quantiles(summary: Array, share: float) -> Array:
    """Of sorted values above their weights, fewer, which each stand for this share of the whole."""
    if summary.shape[1] * share < 1:
        return summary
    totals, ends = summary[1].cumsum(), share + np.arange(0, 1, share)
    values, reached = (np.interp(ends, totals / totals[-1], row) for row in (summary[0], totals))
    return np.array([values, np.diff(reached, prepend=0)], np.float32)


def hashed(values: Any, buckets: int, salt: Any) -> Any:
    """FarmHash, or with a salt SipHash, of strings or of whole numbers written out."""
    texts = values if values.dtype == object else ops.as_string(ops.cast(values, np.int64))
    if salt is None:
        return ops.strings.to_hash_bucket_fast(texts, buckets)
    return ops.strings.to_hash_bucket_strong(texts, buckets, salt)


def salt_of(given: Any) -> list[int] | None:
    salt = [given] * 2 if isinstance(given, int) else given
    if salt is not None and not (isinstance(salt, list | tuple) and list(map(type, salt)) == [int, int]):
        raise misuse(f"a salt is a whole number or two, got {given!r}")
    return None if salt is None else list(salt)


class _Hashes(Encoding):
    num_bins: int

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._check_count("num_bins")
        if self.output_mode == "int" and (kwargs.get("dtype") is None or (reading.is_keras2 and is_float(self.dtype))):
            self.dtype = self._converted("dtype", "int64")


class Hashing(_Hashes):
    """With a `mask_value`, the first bin is for that alone."""

    num_bins: int
    mask_value: Any = None
    salt: Any = None

    def _prepare(self) -> None:
        super()._prepare()
        self.salt = salt_of(self.salt)

    def call(self, x: Any) -> Any:
        def bins(values: Any) -> Any:
            if self.mask_value is None or self.num_bins == 1:
                return hashed(values, self.num_bins, self.salt)
            return ops.where(ops.equal(values, self.mask_value), 0, hashed(values, self.num_bins - 1, self.salt) + 1)

        dtype = self.compute_dtype if self._is_keras2 else self.dtype
        return self._encoded(ragged.on_values(bins, x), self.num_bins, dtype)


class HashedCrossing(_Hashes):
    _modes = ("int", "one_hot")

    def call(self, inputs: Any) -> Any:
        if not isinstance(inputs, list | tuple) or len(inputs) < 2 or any(map(is_composite, inputs)):
            raise misuse("HashedCrossing takes a list of two or more dense tensors")
        if any(x.shape[1:] not in ((), (1,)) or is_float(x.dtype) for x in inputs):
            found = ", ".join(f"{x.dtype}{list(x.shape)}" for x in inputs)
            raise misuse(f"HashedCrossing takes one whole number or string for each example, got {found}")
        columns = [ops.reshape(x if x.dtype == object else ops.cast(x, np.int64), [-1, 1]) for x in inputs]
        crosses = ops.raw.SparseCross(
            [], [], [], columns, hashed_output=True, num_buckets=self.num_bins, hash_key=_KEY_OF_CROSSES,
            out_type=np.int64, internal_type=np.int64,
        )  # fmt: skip
        dtype = self.compute_dtype if self._is_keras2 else self.dtype
        return self._encoded(ops.reshape(crosses[1], ops.shape(inputs[0])), self.num_bins, dtype)
