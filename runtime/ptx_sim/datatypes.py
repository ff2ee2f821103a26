"""PTX's fundamental types."""

from __future__ import annotations

from typing import Any, NamedTuple

import ml_dtypes
import numpy as np


class Type(NamedTuple):
    """`kind` is PTX's letter: b, u, s or f, and p for a predicate. A `packed` value holds two of `dtype`."""

    name: str
    kind: str
    bits: int
    dtype: np.dtype[Any]
    packed: bool = False

    @property
    def size(self) -> int:
        return self.bits // 8


def _integers() -> list[Type]:
    letters = (("b", "u"), ("u", "u"), ("s", "i"))
    return [Type(f"{k}{n}", k, n, np.dtype(f"{letter}{n // 8}")) for k, letter in letters for n in (8, 16, 32, 64)]


TYPES = {
    type_.name: type_
    for type_ in (
        *_integers(),
        Type("pred", "p", 1, np.dtype(bool)),
        Type("f16", "f", 16, np.dtype(np.float16)),
        Type("f16x2", "f", 32, np.dtype(np.float16), packed=True),
        Type("bf16", "f", 16, np.dtype(ml_dtypes.bfloat16)),
        Type("bf16x2", "f", 32, np.dtype(ml_dtypes.bfloat16), packed=True),
        Type("tf32", "f", 32, np.dtype(np.float32)),
        Type("f32", "f", 32, np.dtype(np.float32)),
        Type("f64", "f", 64, np.dtype(np.float64)),
    )
}
PRED, U32, U64, F32, F64 = (TYPES[name] for name in ("pred", "u32", "u64", "f32", "f64"))


def raw(bits: int) -> np.dtype[Any]:
    """How a register of this width is stored."""
    return np.dtype(bool if bits == 1 else f"u{bits // 8}")
