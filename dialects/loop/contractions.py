"""Contractions in the forms that the register-tiled code takes.

A packed matrix is `[panels, K, width]`: its columns cut into panels, with zeros after the last one. A kernel then
reads each panel front to back. A contraction's `packing` says how the panels' elements hold the matrix, and
`accumulate` is the type of its sums and of its result.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from graphkiln.dialects.loop.tiled import TILED
from graphkiln.dialects.loop.winograd import TILE_SIZES, tile_counts
from graphkiln.dialects.prim.contractions import CONV, DOT
from graphkiln.dialects.prim.convolving import unpadded_axes
from graphkiln.dialects.prim.primitive import Primitive, require, require_same
from graphkiln.ir import dims
from graphkiln.ir.attributes import Array
from graphkiln.ir.core import Value
from graphkiln.ir.dims import Dim, Shape
from graphkiln.ir.types import BF16, F16, F32, F64, I8, I16, I32, U8, U16, U32, U64, DType, TensorType

MOST_TAPS = 2048
"""A convolution keeps a pointer for each tap on the stack."""


class Packing(NamedTuple):
    """Each element of a panel holds `rows` neighbouring rows of one column."""

    rows: int
    types: tuple[tuple[DType, DType, DType], ...]
    """The types that go together: of the left side, of the panels, and of the sums."""
    split: Callable[[Array], list[Array]]
    """The rows in some elements."""


def _bf16_halves(pairs: Array) -> list[Array]:
    return [(pairs << 16).view(np.float32), (pairs & 0xFFFF0000).view(np.float32)]


def _parts_of(dtype: DType) -> Callable[[Array], list[Array]]:
    return lambda elements: list(np.moveaxis(np.ascontiguousarray(elements)[..., None].view(dtype.numpy), -1, 0))


PLAIN, BF16_PAIRS, F32_PAIRS = "plain", "bf16x2", "f32x2"
I8_QUADS, I8_PAIRED_QUADS, I8_PAIRS, I16_PAIRS = "i8x4", "i8x2x2", "i8x2", "i16x2"
PACKINGS = {
    PLAIN: Packing(1, ((F64, F64, F64), *((F32, weight, F32) for weight in (F32, F16, BF16, I8))), lambda all_: [all_]),
    BF16_PAIRS: Packing(2, ((BF16, U32, F32),), _bf16_halves),
    F32_PAIRS: Packing(2, ((F32, U64, F32),), _parts_of(F32)),
    I8_QUADS: Packing(4, ((U8, U32, I32), (I8, U32, I32)), _parts_of(I8)),
    I8_PAIRED_QUADS: Packing(4, ((U8, U32, I32),), _parts_of(I8)),  # neither half sums to more than GREATEST_PAIR
    I8_PAIRS: Packing(2, ((I16, U16, I32),), _parts_of(I8)),
    I16_PAIRS: Packing(2, ((I16, U32, I32),), _parts_of(I16)),
}


def lane_bytes(packed: Value) -> int:
    """What an element of a panel takes of a vector. One of fewer than 32 bits is widened as it is loaded."""
    return max(packed.dtype.size, 4)


def _unpack(packed: Array, columns: int, packing: str) -> Array:
    *batch, panels, depth, width = packed.shape
    rows = np.stack(PACKINGS[packing].split(packed), -2).reshape(*batch, panels, depth * PACKINGS[packing].rows, width)
    return rows.swapaxes(-3, -2).reshape(*batch, rows.shape[-2], panels * width)[..., :columns]


def _packed_depth(left: Value, packed: Value, columns: Dim, packing: str, accumulate: DType) -> Dim:
    """The rows of the matrix, once its panels are found to be as the attributes say."""
    require(packing in PACKINGS, f"a packing is one of {', '.join(PACKINGS)}, got {packing!r}")
    *_, panels, depth, width = packed.shape
    require(
        (left.dtype, packed.dtype, accumulate) in PACKINGS[packing].types,
        f"the packing '{packing}' does not sum {left.dtype} times panels of {packed.dtype} in {accumulate}",
    )
    require(packed.rank >= 3 and isinstance(width, int) and width > 0, "the width of a panel must be a known number")
    require_same("the panels", (panels, dims.ceildiv(columns, width)))
    return depth * PACKINGS[packing].rows


def _matmul_type(a: Value, packed: Value, *, columns: Dim, packing: str, accumulate: DType) -> TensorType:
    require(a.rank >= 2 and packed.shape[:-3] in ((), a.shape[:-2]), "the batch extents must be equal or absent")
    require_same("the inner extents", (a.shape[-1], _packed_depth(a, packed, columns, packing, accumulate)))
    return TensorType((*a.shape[:-1], columns), accumulate)


def _matmul(a: Array, packed: Array, *, columns: int, packing: str, accumulate: DType) -> Any:
    return DOT.evaluate(
        a.astype(accumulate.numpy, copy=False), _unpack(packed, columns, packing), accumulate=accumulate
    )


MATMUL = Primitive("loop.matmul", _matmul_type, _matmul)
"""`prim.dot` with a packed matrix of `columns` columns."""


def _require_steps(strides: Shape, dilations: Shape) -> None:
    are_known = all(isinstance(step, int) and step > 0 for step in (*strides, *dilations))
    require(are_known, "strides and dilations must be known, positive numbers")


def _conv_type(
    x: Value,
    packed: Value,
    *,
    window: tuple[int, ...],
    strides: Shape,
    dilations: Shape,
    low: Shape,
    size: Shape,
    columns: Dim,
    packing: str,
    accumulate: DType,
    skips_padding: bool = False,
    unpadded: tuple[int, ...] = (),
) -> TensorType:
    require_same("the spatial ranks", (x.rank - 2, *map(len, (window, strides, dilations, low, size))))
    _require_steps(strides, dilations)
    inside = unpadded_axes(x, window=window, strides=strides, dilations=dilations, low=low, size=size)
    require({*unpadded} <= {*inside}, "the windows are not known to stay inside every axis in 'unpadded'")
    taps = dims.product(window)
    require(
        isinstance(taps, int) and min(window, default=1) > 0 and taps <= MOST_TAPS,
        f"a window has 1 to {MOST_TAPS} taps",
    )
    require(packed.rank == 4, "a convolution has a packed matrix for each group")
    groups, depth = packed.shape[0], _packed_depth(x, packed, columns, packing, accumulate)
    require_same("the inner extents", (x.shape[-1] * taps, depth * groups))
    is_one_run = groups == 1 and dilations[-1:] == (1,) and len(window) - 1 in inside
    require(
        packed.shape[-2] % (taps // window[-1] if is_one_run else taps) == 0,
        "an element of a panel cannot hold rows of two taps",
    )
    if not isinstance(x.shape[-1], int):  # so no row of zeros is known to be long enough
        reach = (
            (n - 1) * stride + (k - 1) * dilation for n, stride, k, dilation in zip(size, strides, window, dilations)
        )
        is_padded = any(low) or any(map(dims.known_le, x.shape[1:], reach))
        require(not is_padded, "with unknown channels, a convolution's input must be padded beforehand")
    return TensorType((x.shape[0], *size, groups * columns), accumulate)


def _conv(x: Array, packed: Array, *, window: tuple[int, ...], columns: int, packing: str, **attrs: Any) -> Any:
    groups, placement = len(packed), {name: attrs[name] for name in ("strides", "dilations", "low", "size")}
    matrices = np.moveaxis(_unpack(packed, columns, packing), 0, 1)
    filters = matrices.reshape(*window, x.shape[-1] // groups, groups * columns)
    sums = attrs["accumulate"]
    return CONV.evaluate(x.astype(sums.numpy, copy=False), filters, groups=groups, accumulate=sums, **placement)


PACKED_CONV = Primitive("loop.conv", _conv_type, _conv)
"""`prim.conv` with a packed matrix of `columns` filters for each group.

With `skips_padding`, the filters are finite, so their products with the padding may be left out. `unpadded`
records `unpadded_axes` where extents are unknown, since code that takes them as parameters could not prove it again.
"""


_DEPTHWISE_TYPES = ((F32, F32, F32), (BF16, F32, F32), (F64, F64, F64), *((x, I16, I32) for x in (U8, I8, I16)))


def _depthwise_type(
    x: Value, w: Value, *, strides: Shape, dilations: Shape, low: Shape, size: Shape, accumulate: DType
) -> TensorType:
    require((x.rank, w.rank) == (4, 3) and {*map(len, (strides, dilations, low, size))} == {2}, "depthwise is 2-D")
    _require_steps(strides, dilations)
    require_same("the channels", (x.shape[-1], w.shape[-1]))
    require(isinstance(w.shape[1], int), "the width of a depthwise filter must be a known number")
    require(
        (x.dtype, w.dtype, accumulate) in _DEPTHWISE_TYPES,
        f"depthwise does not sum {x.dtype} times {w.dtype} in {accumulate}",
    )
    return TensorType((x.shape[0], *size, x.shape[-1]), accumulate)


def _depthwise(x: Array, w: Array, *, accumulate: DType, **attrs: Any) -> Any:
    x = x.astype(accumulate.numpy, copy=False)
    return CONV.evaluate(x, w[:, :, None], groups=x.shape[-1], accumulate=accumulate, **attrs)


DEPTHWISE = Primitive("loop.depthwise", _depthwise_type, _depthwise)
"""`prim.conv` with one `[height, width]` filter for each channel."""


def _winograd_type(x: Value, packed: Value, tile: int, attrs: dict[str, Any]) -> TensorType:
    result = _conv_type(x, packed, **attrs)
    form = (packed.shape[0], *(attrs[name] for name in ("window", "strides", "dilations", "accumulate")))
    require(form == (1, (3, 3), (1, 1), (1, 1), F32), "Winograd takes one group of dense 3x3 windows, summed in f32")
    require(attrs["packing"] != F32_PAIRS, f"Winograd does not take the packing '{F32_PAIRS}'")
    require(lane_bytes(packed) == packed.dtype.size, "Winograd does not take narrow weights")
    require(tile in TILE_SIZES, "Winograd tiles are 2x2 or 4x4")
    require(isinstance(x.shape[-1], int) and isinstance(attrs["columns"], int), "Winograd needs known channels")
    return result


def _winograd_output_type(x: Value, packed: Value, products: Value, *, tile: int, **attrs: Any) -> TensorType:
    result = _winograd_type(x, packed, tile, attrs)
    tiles = x.shape[0] * dims.product(tile_counts(attrs["size"], tile))
    expected = TensorType((tiles, (tile + 2) ** 2, attrs["columns"]), F32)
    require(products.type == expected, "the products must be f32, as `[tiles, points, filters]`")
    return result


def _winograd_conv_type(x: Value, packed: Value, spread: Value, *, tile: int, **attrs: Any) -> TensorType:
    result = _winograd_type(x, packed, tile, attrs)
    depth = _packed_depth(x, spread, attrs["columns"], attrs["packing"], F32)
    require_same("the points and channels", ((*spread.shape[:-3], depth), ((tile + 2) ** 2, x.shape[-1])))
    return result


def _direct(x: Array, packed: Array, _: Array, **attrs: Any) -> Any:
    return _conv(x, packed, **attrs)


WINOGRAD_OUTPUT = Primitive("loop.winograd_output", _winograd_output_type, _direct)
"""`loop.conv`, given Winograd's `[tiles, points, filters]` products. It follows from them if they are finite."""

WINOGRAD_CONV = Primitive("loop.winograd_conv", _winograd_conv_type, _direct)
"""`loop.conv`, given Winograd's transformed filter too, as a packed matrix for each point."""

ANCHORS = (MATMUL, PACKED_CONV, DEPTHWISE, WINOGRAD_OUTPUT, WINOGRAD_CONV, *TILED)
"""A kernel holds at most one of these for each nest. It sets the loop order, and the rest is its epilogue."""
