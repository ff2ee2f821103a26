"""The ops of `tf.random.Generator`, whose state is a variable: the two halves of a counter, then a key."""

from __future__ import annotations

from graphkiln.dialects.prim.idioms import stack, take
from graphkiln.dialects.tf.lowering.registry import TfBuilder, lowers
from graphkiln.dialects.tf.ops.common import as_scalar, as_shape
from graphkiln.dialects.tf.ops.random import generators
from graphkiln.dialects.tf.ops.random.generators import RESERVED_PER_OUTPUT, Sampler, Stream
from graphkiln.dialects.tf.ops.random.samplers import binomial_samples
from graphkiln.dialects.tf.ops.state.variables import update_variables
from graphkiln.ir import dims
from graphkiln.ir.core import Value
from graphkiln.ir.types import I64, U64, DType, TensorType

_STATE = TensorType((3,), I64)


@lowers("RngReadAndSkip")
def read_and_skip(b: TfBuilder, handle: Value, algorithm: Value | None, outputs: Value) -> Value:
    """The state before it moves on. With no `algorithm`, the variable has that in front."""
    first = int(algorithm is None)

    def compute(stored: Value) -> list[Value]:
        generators.require_philox(b, algorithm or take(b, stored, 0, 0))
        b.require_le(first + 3, b.require_rank(stored, 1).shape[0], f"the state needs at least {first + 3} numbers")
        state = b.slice_axis(stored, 0, first, 3)
        _, *counter = _stream(b, state).skipped(b, b.mul(b.cast(as_scalar(b, outputs), U64), RESERVED_PER_OUTPUT))
        return [b.scatter(stored, b.dims([first, first + 1]), b.cast(stack(b, counter, 0), I64)), state]

    return update_variables(b, [handle], I64, 1, compute, [_STATE])[0]


@lowers("RngSkip")
def skip(b: TfBuilder, handle: Value, algorithm: Value, outputs: Value) -> None:
    read_and_skip(b, handle, algorithm, outputs)


def _stream(b: TfBuilder, state: Value) -> Stream:
    return Stream(*(b.cast(take(b, state, 0, position), U64) for position in (2, 0, 1)))


def _reserve(b: TfBuilder, handle: Value, algorithm: Value | None, outputs: dims.Dim) -> Stream:
    return _stream(b, read_and_skip(b, handle, algorithm, b.dims(outputs)))


@lowers("StatefulUniform", sample=generators.uniform)
@lowers("StatefulStandardNormal", "StatefulStandardNormalV2", sample=generators.normal)
@lowers("StatefulTruncatedNormal", sample=generators.truncated)
@lowers("StatefulUniformFullInt", sample=generators.full_ints)
def draw(b: TfBuilder, handle: Value, *rest: Value, dtype: DType, sample: Sampler) -> Value:
    shape = as_shape(b, rest[-1])
    return sample(b, _reserve(b, handle, rest[0] if len(rest) > 1 else None, dims.product(shape)), shape, dtype)


@lowers("StatefulUniformInt")
def draw_ints(b: TfBuilder, handle: Value, algorithm: Value, sizes: Value, low: Value, high: Value) -> Value:
    shape = as_shape(b, sizes)
    return generators.ints_between(b, _reserve(b, handle, algorithm, dims.product(shape)), shape, low, high)


@lowers("StatefulRandomBinomial")
def binomial(
    b: TfBuilder, handle: Value, algorithm: Value, sizes: Value, counts: Value, odds: Value, *, dtype: DType
) -> Value:
    shape, (counts, odds) = as_shape(b, sizes), b.broadcast_all([counts, odds])
    stream = _reserve(b, handle, algorithm, 50 * (dims.product(shape) + 3 * dims.product(counts.shape)))
    return binomial_samples(b, stream, shape, counts, odds, dtype)
