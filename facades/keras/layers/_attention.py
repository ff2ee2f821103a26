"""Layers that average values by how well their keys match a query."""

from __future__ import annotations

import functools
import math
import string
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from graphkiln import ops
from graphkiln._tracing.operands.common import axis_in, extents, moved, rank_of
from graphkiln.keras._core.configured import as_config
from graphkiln.keras._core.masks import mask_of, with_mask
from graphkiln.keras.layers._activations import ZEROES_MASKED_ROWS, masked_scores
from graphkiln.keras.layers._base import Builtin, as_mask, listed
from graphkiln.keras.layers._dense import EinsumDense, WithKernel
from graphkiln.keras.layers._noise import dropped


def _all_of(*masks: Any) -> Any:
    given = [as_mask(mask) for mask in masks if mask is not None]
    return functools.reduce(ops.logical_and, given) if given else None


def _along(mask: Any, axis: int) -> Any:
    return None if mask is None else ops.expand_dims(mask, axis)


def _lags(queries: Any, keys: Any) -> Any:
    """How many steps each key is before each query."""
    return ops.range(queries)[None, :, None] - ops.range(keys)


class _Attention(Builtin):
    dropout: float = 0.0
    seed: int | None = None

    def _zeroes_since(self, version: tuple[int, int], is_usual: bool) -> bool:
        """Whether a row that is masked whole gives zeros. If only an empty sequence has one, Keras 3 may load it."""
        return not (self._follows_rule_before if is_usual else self._is_before)(*version)

    def _attended(self, scores: Any, values: Any, mask: Any, training: Any, zeroes: bool) -> tuple[Any, Any]:
        """The averages, and the weights. With `zeroes`, a row that is masked whole gives zeros.

        That is done after the product, which leaves the form that the compiler fuses.
        """
        weights = ops.nn.softmax(masked_scores(scores, mask, self._is_keras2))
        y = ops.matmul(dropped(weights, self.dropout, self.seed) if training and self.dropout else weights, values)
        if mask is None or not zeroes:
            return y, weights
        return ops.where(ops.reduce_any(mask, -1, True), y, 0.0), ops.where(mask, weights, 0.0)


class _SingleHead(_Attention):
    """It takes [query, value] or [query, value, key]."""

    causal: bool = False

    _not_in_keras3 = ("causal", "seed")

    def _scores(self, query: Any, key: Any) -> Any:
        raise NotImplementedError

    def build(self, input_shape: Any) -> None:
        is_list = isinstance(input_shape, list | tuple) and all(isinstance(x, list | tuple) for x in input_shape)
        self._require(
            is_list and len(input_shape) in (2, 3), "input", "[query, value] or [query, value, key]", input_shape
        )

    def call(
        self, inputs: Any, mask: Any = None, training: bool | None = None, return_attention_scores: bool = False,
        use_causal_mask: bool = False,
    ) -> Any:  # fmt: skip
        (query, value, *_), (query_mask, value_mask, *_) = inputs, mask or (None, None)
        scores = self._scores(query, inputs[-1])
        is_earlier = _lags(*extents(scores)[-2:]) >= 0 if use_causal_mask or self.causal else None
        allowed = _all_of(_along(value_mask, -2), is_earlier)
        zeroes = value_mask is not None and self._zeroes_since((3, 16), is_usual=is_earlier is not None)
        y, weights = self._attended(scores, value, allowed, training, zeroes)
        y = y if query_mask is None else ops.where(as_mask(query_mask)[..., None], y, 0.0)
        return (y, weights) if return_attention_scores else y

    def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
        return None if self._passes_none_of(mask) else mask[0]


class Attention(_SingleHead):
    use_scale: bool = False
    score_mode: str = "dot"
    dropout: float = 0.0
    seed: int | None = None

    def build(self, input_shape: Any) -> None:
        super().build(input_shape)
        self.scale = self._weight("scale", initializer="ones") if self.use_scale else None
        if self._one_of("score_mode", self.score_mode, "dot", "concat") == "concat":
            self.concat_score_weight = self._weight("concat_score_weight", initializer="ones")

    def _scores(self, query: Any, key: Any) -> Any:
        is_dot = self.score_mode == "dot"
        y = ops.matmul(query, key, transpose_b=True) if is_dot else query[..., None, :] + key[..., None, :, :]
        y = y if self.scale is None else y * self.scale
        return y if is_dot else ops.reduce_sum(ops.tanh(y), -1) * self.concat_score_weight


class AdditiveAttention(_SingleHead):
    use_scale: bool = True
    dropout: float = 0.0

    def build(self, input_shape: Any) -> None:
        super().build(input_shape)
        self.scale = self._weight("scale", input_shape[0][-1]) if self.use_scale else None

    def _scores(self, query: Any, key: Any) -> Any:
        y = ops.tanh(query[..., None, :] + key[..., None, :, :])
        return ops.reduce_sum(y if self.scale is None else y * self.scale, -1)


class _ManyHeads(_Attention, WithKernel):
    use_bias: bool = True
    sliding_window: int | None = None
    use_gate: bool = False

    _ignored: ClassVar[tuple[str, ...]] = ("flash_attention",)
    _not_in_keras3 = ("sliding_window", "use_gate", "seed")  # early ones lack them
    _masks_pass = True
    _attention_axes: Any = None

    def _add_projections(self, shapes: Sequence[Any], heads: Sequence[int], widths: Sequence[int], result: Any) -> None:
        """`shapes` is of the query, the value and the key; `heads` of queries and keys; `widths` of keys and values."""
        query, value, key = shapes[0], shapes[1], shapes[2] or shapes[1]
        is_alike = len(query) == len(value) == len(key) > 2
        self._require(is_alike, "query, value and key", "of the same rank, 3 or more", [query, value, key])
        self._query_dense = self._projection("query", query, 1, [heads[0], widths[0]])
        self._key_dense = self._projection("key", key, 1, [heads[1], widths[0]])
        if self.use_gate:
            self._gate_dense = self._projection("gate", query, 1, [heads[0], widths[1]], "sigmoid")
        self._value_dense = self._projection("value", value, 1, [heads[1], widths[1]])
        attended = [*query[:-1], heads[0], widths[1]]
        self._output_dense = self._projection("attention_output", attended, 2, listed(result or query[-1]))

    def _projection(self, name: str, shape: Any, taken: int, given: list[int], activation: Any = None) -> EinsumDense:
        """From the last `taken` axes of `shape` to axes of the sizes `given`."""
        kept, old, new = (
            string.ascii_lowercase[: len(shape) - taken],
            "YZ"[:taken],
            string.ascii_uppercase[: len(given)],
        )
        layer = EinsumDense(
            f"{kept}{old},{old}{new}->{kept}{new}", [*[None] * (len(kept) - 1), *given], activation,
            new if self.use_bias else None, name=name, dtype=self.dtype_policy, trainable=self.trainable,
            **{role: getattr(self, role) for role in WithKernel._defaults if role.startswith(("kernel", "bias"))},
        )  # fmt: skip
        layer.build(shape)
        return layer

    def call(
        self, query: Any, value: Any, key: Any = None, query_mask: Any = None, value_mask: Any = None,
        key_mask: Any = None, attention_mask: Any = None, return_attention_scores: bool = False,
        training: bool | None = None, use_causal_mask: bool = False,
    ) -> Any:  # fmt: skip
        if any(m is not None for m in (query_mask, value_mask, key_mask)) and self._follows_rule_before(2, 10):
            query, query_mask, value_mask, key_mask = with_mask(query, None), None, None, None
        lags: Any = _lags(extents(query)[1], extents(value)[1]) if use_causal_mask or self.sliding_window else None
        mask = _all_of(
            _along(query_mask, -1), _along(value_mask, -2), _along(key_mask, -2), attention_mask,
            lags >= 0 if use_causal_mask else None,
            ops.abs(lags) < self.sliding_window if self.sliding_window else None,
        )  # fmt: skip
        # Keras 3 has a second path for the plain case, on which a row that is masked whole gets equal weights.
        zeroes = bool(self.dropout or return_attention_scores or rank_of(query) > 3)
        is_limited = value_mask is not None or key_mask is not None
        is_usual = query_mask is not None or attention_mask is not None or (is_limited and lags is not None)
        may_be_empty = is_usual or is_limited or self.sliding_window is not None
        zeroes = zeroes and may_be_empty and self._zeroes_since(ZEROES_MASKED_ROWS, is_usual=is_usual)
        projected = self._query_dense(query), self._key_dense(value if key is None else key), self._value_dense(value)
        y, weights = self._by_head(*projected, mask, training, zeroes)
        y = self._output_dense(y * self._gate_dense(query) if self.use_gate else y)
        return (y, weights) if return_attention_scores else y

    def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
        return None if mask is None or self._follows_rule_before(2, 10) else mask

    def _by_head(self, query: Any, key: Any, value: Any, mask: Any, training: Any, zeroes: bool) -> tuple[Any, Any]:
        """The axes of attention are moved behind the heads, and joined into one."""
        rank, repeats = rank_of(query), query.shape[-2] // key.shape[-2]
        axes = [axis_in(axis, rank - 1) for axis in listed(self._attention_axes or list(range(1, rank - 2)))]
        start = rank - 1 - len(axes)
        key, value = (ops.repeat(x, repeats, -2) if repeats > 1 else x for x in (key, value))
        query, key, value = (moved(x, axes, start) for x in (query * query.shape[-1] ** -0.5, key, value))
        outer, queries, keys = extents(query)[:start], extents(query)[start:-1], extents(key)[start:-1]
        while mask is not None and rank_of(mask) < start + 2 * len(axes):
            mask = ops.expand_dims(mask, max(rank_of(mask) - 2 * len(axes), 0))
        if len(axes) > 1:
            query, key, value = (
                ops.reshape(x, [*outer, math.prod(sizes), x.shape[-1]])
                for x, sizes in ((query, queries), (key, keys), (value, keys))
            )
            if mask is not None:
                mask = ops.broadcast_to(mask, [*outer, *queries, *keys])
                mask = ops.reshape(mask, [*outer, math.prod(queries), math.prod(keys)])
        y, weights = self._attended(ops.matmul(query, key, transpose_b=True), value, mask, training, zeroes)
        if len(axes) > 1:
            y, weights = (
                ops.reshape(y, [*outer, *queries, y.shape[-1]]),
                ops.reshape(weights, [*outer, *queries, *keys]),
            )
        order = [*(axis for axis in range(rank - 1) if axis not in axes), *axes, rank - 1]
        return ops.transpose(y, [order.index(axis) for axis in range(rank)]), weights


class MultiHeadAttention(_ManyHeads):
    num_heads: int
    key_dim: int
    value_dim: int | None = None
    dropout: float = 0.0
    use_bias: bool = True
    output_shape: Any = None
    attention_axes: Any = None

    _ignored = ("query_shape", "key_shape", "value_shape", "softmax_robust_masking")

    def _call_traced(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Keras takes the masks off its very operands. Since 3.16, the layers that use those later go without."""
        y = super()._call_traced(args, kwargs)
        for x in (*args[:3], *map(kwargs.get, ("query", "value", "key"))):
            if x is not None and mask_of(x) is not None and not self._follows_rule_before(3, 16):
                x._keras_mask = None
        return y

    def build(self, query_shape: Any, value_shape: Any, key_shape: Any = None) -> None:  # type: ignore[override]
        self._attention_axes = as_config(self.attention_axes)
        widths = self.key_dim, self.value_dim or self.key_dim
        self._add_projections((query_shape, value_shape, key_shape), [self.num_heads] * 2, widths, self.output_shape)

    def _children(self) -> Mapping[str, Any]:
        """Keras 3 files all but the gate under the names of properties."""
        return {name if name == "_gate_dense" else name.lstrip("_"): x for name, x in super()._children().items()}


class GroupedQueryAttention(_ManyHeads):
    head_dim: int
    num_query_heads: int
    num_key_value_heads: int
    dropout: float = 0.0

    def build(self, query_shape: Any, value_shape: Any, key_shape: Any = None) -> None:  # type: ignore[override]
        heads = self.num_query_heads, self.num_key_value_heads
        self._require(heads[0] % heads[1] == 0, "num_query_heads", f"a multiple of {heads[1]}", heads[0])
        self._add_projections((query_shape, value_shape, key_shape), heads, [self.head_dim] * 2, None)


Builtin._builtin["GroupQueryAttention"] = GroupedQueryAttention
