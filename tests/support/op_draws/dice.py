import zlib
from typing import NamedTuple

import ml_dtypes
import numpy as np

FLOATS = ("float32", "float32", "float64", "float16", ml_dtypes.bfloat16)
PRECISE = ("float32", "float64")
COMPLEX = ("complex64", "complex128")
INTS = ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")
INDICES = ("int32", "int64")
REALS = (*PRECISE, *INDICES)
ANY = (*REALS, "bool", "uint8", "float16", "complex64")

DRAWS = {}
SLOW_TO_COMPILE = set()
"""A short run compares only `reference` with TensorFlow for these, and compiles them once, against `reference`."""


def draws(op_types, *, slow=False):
    def register(function):
        SLOW_TO_COMPILE.update(op_types.split() * slow)
        DRAWS.update(dict.fromkeys(op_types.split(), function))
        return function

    return register


class Fixed(NamedTuple):
    """An operand that is usually a constant, such as an axis or a shape."""

    array: np.ndarray


class Dice:
    def __init__(self, op_type, seed):
        self.op = op_type
        self.rng = np.random.default_rng([zlib.crc32(op_type.encode()), seed])

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def flag(self, odds=0.5):
        return bool(self.rng.random() < odds)

    def int(self, low, high):
        """Both ends included."""
        return int(self.rng.integers(low, high + 1))

    def ints(self, count, low, high):
        return [self.int(low, high) for _ in range(count)]

    def shape(self, least=0, most=3, empty=0.04):
        return [0 if self.flag(empty) else self.pick(1, 2, 3, 4, 5, 19) for _ in range(self.int(least, most))]

    def axis(self, rank):
        return self.int(-rank, rank - 1)

    def tensor(self, shape, *dtypes, low=-3, high=3, special=False):
        dtype = np.dtype(self.pick(*dtypes or ("float32",)))
        if dtype.kind in "biu":
            return np.asarray(
                self.rng.integers(0 if dtype.kind != "i" else low, 2 if dtype.kind == "b" else high + 1, shape), dtype
            )
        values = np.asarray(self.rng.uniform(low, high, shape))
        if dtype.kind == "c":
            values = values + 1j * self.rng.uniform(low, high, shape)
        elif special:
            odd = self.rng.choice([np.nan, np.inf, -np.inf, 0, 1, -1, 0.5, 2.5], shape)
            values = np.where(self.rng.random(shape) < 0.2, odd, values)
        return np.asarray(values).astype(dtype)

    def like(self, x, **options):
        return self.tensor(x.shape, x.dtype, **options)

    def indices(self, shape, limit, dtype=None):
        """Below `limit`, except now and then."""
        reach = 1 if self.flag(0.08) else 0
        return self.tensor(shape, dtype or self.pick(*INDICES), low=-reach, high=max(limit - 1, 0) + reach)

    def broadcastable(self, shape):
        return [1 if self.flag(0.3) else extent for extent in shape[self.int(0, len(shape)) if self.flag(0.4) else 0 :]]

    def fixed(self, values, dtype="int32"):
        return Fixed(np.array(values, dtype))
