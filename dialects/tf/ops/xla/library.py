"""What XLA leaves to libraries: Fourier transforms and random bits. TensorFlow's lowerings serve for them."""

from __future__ import annotations

from collections.abc import Sequence

from graphkiln.dialects.prim.idioms import stack, take
from graphkiln.dialects.tf.lowering.registry import TfBuilder, lowers
from graphkiln.dialects.tf.ops.common import as_int, as_shape
from graphkiln.dialects.tf.ops.mathematics import fourier
from graphkiln.dialects.tf.ops.random.generators import Stream, full_ints
from graphkiln.dialects.tf.ops.xla.rules import stablehlo
from graphkiln.ir import dims
from graphkiln.ir.core import Value
from graphkiln.ir.dims import Shape
from graphkiln.ir.errors import UnimplementedError
from graphkiln.ir.types import U64, DType


@stablehlo("fft")
def fft(b: TfBuilder, x: Value, *, fft_type: str, fft_length: Sequence[int]) -> Value:
    if fft_type in ("FFT", "IFFT"):
        return fourier.fft(b, x, count=len(fft_length), sign=-1 if fft_type == "FFT" else 1)
    return (fourier.rfft if fft_type == "RFFT" else fourier.irfft)(b, x, b.dims(fft_length), count=len(fft_length))


@stablehlo("rng_bit_generator")
@stablehlo("dynamic_rng_bit_generator", fed="shape")
def random_bits(b: TfBuilder, state: Value, *, rng_algorithm: str, shape: Shape, dtype: DType) -> list[Value]:
    """The state is a key and a counter. The key doubles as the counter's high half if that is left out."""
    if rng_algorithm == "THREE_FRY" or b.static_shape(state) not in ((2,), (3,)) or not dtype.is_integer:
        raise UnimplementedError("XLA's bit generator is supported only for Philox, with integer results")
    key, low, *rest = (take(b, state, 0, i) for i in range(b.static_shape(state)[0]))
    shape = tuple(map(b.require_extent, shape))
    following = b.add(low, b.tensor(dims.ceildiv(dims.product(shape), 2 if dtype.size == 8 else 4), U64))
    carried = [b.add(high, b.cast(b.lt(following, low), U64)) for high in rest]
    return [stack(b, [key, following, *carried], 0), full_ints(b, Stream(key, low, [*rest, key][0]), shape, dtype)]


@lowers("XlaRngBitGenerator")
def xla_random_bits(b: TfBuilder, algorithm: Value, state: Value, sizes: Value, *, dtype: DType) -> list[Value]:
    name = "THREE_FRY" if as_int(b, algorithm, "algorithm") == 2 else "PHILOX"
    return random_bits(b, state, rng_algorithm=name, shape=as_shape(b, sizes), dtype=dtype)
