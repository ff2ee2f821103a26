"""Random numbers, as in `tf.random`. With the same seeds they are TensorFlow's."""

from __future__ import annotations

import random as _python
import secrets
from typing import Any

import numpy as np

from graphkiln._spec import element_type
from graphkiln._tracing.concrete import restart_seeded_functions
from graphkiln._tracing.dispatch import apply, as_tensor
from graphkiln._tracing.errors import misuse
from graphkiln._tracing.operands.common import Tensor, op
from graphkiln._tracing.running import eager
from graphkiln._tracing.scopes import state
from graphkiln.ops import math
from graphkiln.ops._making import as_sizes

__all__ = [
    "categorical", "gamma", "normal", "poisson", "set_seed", "shuffle", "stateless_normal",
    "stateless_truncated_normal", "stateless_uniform", "truncated_normal", "uniform",
]  # fmt: skip

_MODULUS = 2**31 - 1
_DEFAULT_GRAPH_SEED = 87654321
_PHILOX = 1
_WITH_COUNTER = {
    "RandomUniform": "StatelessRandomUniformV2",
    "RandomUniformInt": "StatelessRandomUniformIntV2",
    "RandomStandardNormal": "StatelessRandomNormalV2",
    "TruncatedNormal": "StatelessTruncatedNormalV2",
}


class _Seeds:
    graph: int | None = None
    for_eager_ops = _python.Random(secrets.randbits(64))


def set_seed(seed: int | None) -> None:
    """Seed the ops that run outside a trace, and the functions that are traced from now on.

    A function that was traced with seeds keeps them, and starts again from its first number.
    """
    _Seeds.graph = seed
    _Seeds.for_eager_ops.seed(seed)
    eager.forget_random_ops()
    restart_seeded_functions()


def _draw(op_type: str, seed: int | None, *inputs: Any, **attrs: Any) -> Tensor:
    if _Seeds.graph is None and seed is None:
        return apply(op_type, *inputs, **attrs)
    is_fresh = seed is None and state.trace is None
    if seed is None and state.trace is not None:
        seed, state.trace.random_ops = state.trace.random_ops, state.trace.random_ops + 1
    own = _Seeds.for_eager_ops.randint(0, _MODULUS) if seed is None else seed
    first, second = (_DEFAULT_GRAPH_SEED if _Seeds.graph is None else _Seeds.graph) % _MODULUS, own % _MODULUS
    second = second or (0 if first else _MODULUS)
    if is_fresh and op_type in _WITH_COUNTER:  # the same numbers, from code that need not be compiled for each seed
        stream = np.array([first], np.uint64), np.array([0, second], np.uint64)
        return apply(_WITH_COUNTER[op_type], inputs[0], *stream, _PHILOX, *inputs[1:], **attrs)
    return apply(op_type, *inputs, seed=first, seed2=second, **attrs)


def _scaled(unit: Tensor, offset: Tensor, scale: Tensor) -> Tensor:
    return math.add(math.multiply(unit, scale), offset)


def _bounds(minval: Tensor, maxval: Tensor, dtype: Any) -> list[Tensor]:
    if maxval is None and element_type(dtype).is_integer:
        raise misuse("Must specify maxval for integer dtype")
    return [as_tensor(bound, element_type(dtype)) for bound in (minval, 1 if maxval is None else maxval)]


@op
def uniform(
    shape: Tensor, minval: Tensor = 0, maxval: Tensor = None, dtype: Any = np.float32, seed: int | None = None
) -> Tensor:
    low, high = _bounds(minval, maxval, dtype)
    if element_type(dtype).is_integer:
        return _draw("RandomUniformInt", seed, as_sizes(shape), low, high)
    return _scaled(_draw("RandomUniform", seed, as_sizes(shape), dtype=dtype), low, math.subtract(high, low))


@op
def normal(
    shape: Tensor, mean: Tensor = 0.0, stddev: Tensor = 1.0, dtype: Any = np.float32, seed: int | None = None
) -> Tensor:
    return _scaled(_draw("RandomStandardNormal", seed, as_sizes(shape), dtype=dtype), mean, stddev)


@op
def truncated_normal(
    shape: Tensor, mean: Tensor = 0.0, stddev: Tensor = 1.0, dtype: Any = np.float32, seed: int | None = None
) -> Tensor:
    return _scaled(_draw("TruncatedNormal", seed, as_sizes(shape), dtype=dtype), mean, stddev)


@op
def shuffle(value: Tensor, seed: int | None = None) -> Tensor:
    return _draw("RandomShuffle", seed, value)


@op
def categorical(logits: Tensor, num_samples: Tensor, dtype: Any = None, seed: int | None = None) -> Tensor:
    return _draw("Multinomial", seed, logits, num_samples, output_dtype=dtype)


@op
def gamma(
    shape: Tensor, alpha: Tensor, beta: Tensor = None, dtype: Any = np.float32, seed: int | None = None
) -> Tensor:
    alpha, beta = (as_tensor(x, element_type(dtype)) for x in (alpha, 1 if beta is None else beta))
    draws = _draw("RandomGamma", seed, as_sizes(shape), math.add(alpha, apply("ZerosLike", beta)))
    return math.maximum(math.realdiv(draws, beta), float(np.finfo(alpha.dtype).tiny))


@op
def poisson(shape: Tensor, lam: Tensor, dtype: Any = np.float32, seed: int | None = None) -> Tensor:
    return _draw("RandomPoissonV2", seed, as_sizes(shape), lam, dtype=dtype)


@op
def stateless_uniform(
    shape: Tensor, seed: Tensor, minval: Tensor = 0, maxval: Tensor = None, dtype: Any = np.float32
) -> Tensor:
    low, high = _bounds(minval, maxval, dtype)
    if element_type(dtype).is_integer:
        return apply("StatelessRandomUniformInt", as_sizes(shape), seed, low, high)
    return _scaled(apply("StatelessRandomUniform", as_sizes(shape), seed, dtype=dtype), low, math.subtract(high, low))


@op
def stateless_normal(
    shape: Tensor, seed: Tensor, mean: Tensor = 0.0, stddev: Tensor = 1.0, dtype: Any = np.float32
) -> Tensor:
    return _scaled(apply("StatelessRandomNormal", as_sizes(shape), seed, dtype=dtype), mean, stddev)


@op
def stateless_truncated_normal(
    shape: Tensor, seed: Tensor, mean: Tensor = 0.0, stddev: Tensor = 1.0, dtype: Any = np.float32
) -> Tensor:
    return _scaled(apply("StatelessTruncatedNormal", as_sizes(shape), seed, dtype=dtype), mean, stddev)
