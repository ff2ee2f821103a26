"""Products, norms, factorisations and solvers, as in `tf.linalg`."""

from __future__ import annotations

import itertools
import re
from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from graphkiln._tracing.dispatch import apply, apply_all, as_tensor
from graphkiln._tracing.errors import misuse
from graphkiln._tracing.operands.basic_ops import matmul
from graphkiln._tracing.operands.common import (
    Tensor,
    alike,
    axis_in,
    extents,
    fixed,
    moved,
    of_input,
    op,
    rank_of,
)
from graphkiln.ops import math
from graphkiln.ops._making import eye
from graphkiln.ops.math import l2_normalize

__all__ = [
    "adjoint",
    "band_part",
    "cholesky",
    "cholesky_solve",
    "cross",
    "det",
    "diag",
    "diag_part",
    "eigh",
    "eigvalsh",
    "einsum",
    "eye",
    "global_norm",
    "inv",
    "l2_normalize",
    "logdet",
    "lstsq",
    "matmul",
    "matrix_transpose",
    "matvec",
    "norm",
    "normalize",
    "qr",
    "set_diag",
    "slogdet",
    "solve",
    "svd",
    "tensordot",
    "trace",
    "triangular_solve",
]  # fmt: skip

_GUESSED_EXTENT = 32
"""Stands for an unknown extent when the order of an einsum's products is chosen."""

cholesky, det = map(of_input, ("Cholesky", "MatrixDeterminant"))
band_part = op(lambda input, num_lower, num_upper: apply("MatrixBandPart", input, num_lower, num_upper))
cross = op(lambda a, b: apply("Cross", a, b))
inv = op(lambda input, adjoint=False: apply("MatrixInverse", input, adjoint=adjoint))
solve = op(lambda matrix, rhs, adjoint=False: apply("MatrixSolve", matrix, rhs, adjoint=adjoint))
slogdet = op(lambda input: tuple(apply_all("LogMatrixDeterminant", input)))
eigh = op(lambda tensor: tuple(apply_all("SelfAdjointEigV2", tensor)))
eigvalsh = op(lambda tensor: apply("SelfAdjointEigV2", tensor, compute_v=False))
qr = op(lambda input, full_matrices=False: tuple(apply_all("Qr", input, full_matrices=full_matrices)))


def _are_defaults(*pairs: tuple[Any, int]) -> bool:
    """Then the first version of a diagonal op will do, which older runtimes have too."""
    return all(isinstance(value, int) and value == default for value, default in pairs)


@op
def diag(
    diagonal: Tensor, *, k: Tensor = 0, num_rows: Tensor = -1, num_cols: Tensor = -1, padding_value: Tensor = 0,
    align: str = "RIGHT_LEFT",
) -> Tensor:  # fmt: skip
    if _are_defaults((k, 0), (num_rows, -1), (num_cols, -1), (padding_value, 0)):
        return apply("MatrixDiag", diagonal)
    return apply("MatrixDiagV3", diagonal, k, num_rows, num_cols, padding_value, align=align)


@op
def diag_part(input: Tensor, *, k: Tensor = 0, padding_value: Tensor = 0, align: str = "RIGHT_LEFT") -> Tensor:
    if _are_defaults((k, 0)):
        return apply("MatrixDiagPart", input)
    return apply("MatrixDiagPartV3", input, k, padding_value, align=align)


@op
def set_diag(input: Tensor, diagonal: Tensor, *, k: Tensor = 0, align: str = "RIGHT_LEFT") -> Tensor:
    if _are_defaults((k, 0)):
        return apply("MatrixSetDiag", input, diagonal)
    return apply("MatrixSetDiagV3", input, diagonal, k, align=align)


@op
def lstsq(matrix: Tensor, rhs: Tensor, l2_regularizer: Tensor = 0.0, fast: bool = True) -> Tensor:
    return apply("MatrixSolveLs", matrix, rhs, l2_regularizer, fast=fast)


@op
def normalize(tensor: Tensor, ord: Any = "euclidean", axis: Any = None) -> tuple[Tensor, Tensor]:
    """The tensor divided by its norm, and that norm."""
    length = norm(tensor, ord, axis, True)
    return math.realdiv(tensor, length), length


@op
def matvec(a: Tensor, b: Tensor, transpose_a: bool = False, adjoint_a: bool = False) -> Tensor:
    a, b = alike(a, b)
    return apply("Squeeze", matmul(a, apply("ExpandDims", b, -1), transpose_a, adjoint_a=adjoint_a), squeeze_dims=[-1])


@op
def matrix_transpose(a: Tensor, conjugate: bool = False) -> Tensor:
    a = as_tensor(a)
    if rank_of(a) < 2:
        raise misuse(f"expected a matrix or a batch of them, got shape {a.shape}")
    return moved(math.conj(a) if conjugate else a, [-1], len(a.shape) - 2)


@op
def adjoint(matrix: Tensor) -> Tensor:
    return matrix_transpose(matrix, True)


@op
def trace(x: Tensor) -> Tensor:
    return math.reduce_sum(diag_part(x), -1)


@op
def triangular_solve(matrix: Tensor, rhs: Tensor, lower: bool = True, adjoint: bool = False) -> Tensor:
    return apply("MatrixTriangularSolve", matrix, rhs, lower=lower, adjoint=adjoint)


@op
def cholesky_solve(chol: Tensor, rhs: Tensor) -> Tensor:
    return triangular_solve(chol, triangular_solve(chol, rhs), adjoint=True)


@op
def logdet(matrix: Tensor) -> Tensor:
    """Of a positive definite matrix."""
    return math.multiply(math.reduce_sum(math.log(math.real(diag_part(cholesky(matrix)))), -1), 2)


@op
def svd(tensor: Tensor, full_matrices: bool = False, compute_uv: bool = True) -> Any:
    values, *vectors = apply_all("Svd", tensor, full_matrices=full_matrices, compute_uv=compute_uv)
    return (math.real(values), *vectors) if compute_uv else math.real(values)


@op
def norm(tensor: Tensor, ord: Any = "euclidean", axis: Any = None, keepdims: bool = False) -> Tensor:
    """Of vectors, or of matrices if `axis` is a pair."""
    x, is_matrix = as_tensor(tensor), isinstance(axis, list | tuple) and len(axis) == 2
    is_known = (
        ord in ("euclidean", "fro", 1, 2, np.inf)
        if is_matrix
        else ord == "euclidean" or (not isinstance(ord, str) and ord > 0)
    )
    if not is_known:
        raise misuse(f"'ord' must be a supported {'matrix' if is_matrix else 'vector'} norm, got {ord!r}")
    if isinstance(ord, str) or (ord == 2 and not is_matrix):
        return math.sqrt(math.reduce_sum(math.multiply(x, math.conj(x)), axis, keepdims))
    if not is_matrix:
        if ord in (1, np.inf):
            return (math.reduce_sum if ord == 1 else math.reduce_max)(math.abs(x), axis, keepdims)
        return math.pow(math.reduce_sum(math.pow(math.abs(x), ord), axis, keepdims), 1 / ord)
    pair = [axis_in(one, rank_of(x)) for one in axis]
    matrices = moved(x, pair, len(x.shape) - 2)
    sizes = svd(matrices, compute_uv=False) if ord == 2 else math.reduce_sum(math.abs(matrices), -2 if ord == 1 else -1)
    kept = [1 if position in pair else extent for position, extent in enumerate(extents(x))]
    return apply("Reshape", math.reduce_max(sizes, -1), kept) if keepdims else math.reduce_max(sizes, -1)


@op
def global_norm(t_list: Sequence[Tensor]) -> Tensor:
    return math.sqrt(math.add_n([math.reduce_sum(math.square(t)) for t in t_list if t is not None]))


@op
def tensordot(a: Tensor, b: Tensor, axes: Any) -> Tensor:
    a, b = alike(a, b)
    axes = fixed(axes, "axes") if not isinstance(axes, list | tuple) else axes
    if isinstance(axes, int) and not 0 <= axes <= min(rank_of(a), rank_of(b)):
        raise misuse(f"axes must be between 0 and the ranks of the operands, got {axes}")
    pairs: Any = (range(rank_of(a) - axes, rank_of(a)), range(axes)) if isinstance(axes, int) else map(np.ravel, axes)
    left, right = ([axis_in(axis, rank_of(x)) for axis in side] for x, side in zip((a, b), pairs, strict=True))
    if len(left) != len(right):
        raise misuse(f"Different number of contraction axes: {len(left)} != {len(right)}")
    free = [[n for axis, n in enumerate(extents(x)) if axis not in side] for x, side in ((a, left), (b, right))]
    inner = [prod(extents(x)[axis] for axis in side) for x, side in ((a, left), (b, right))]
    rows = apply("Reshape", moved(a, left, len(free[0])), [prod(free[0]), inner[0]])
    columns = apply("Reshape", moved(b, right, 0), [inner[1], prod(free[1])])
    return apply("Reshape", matmul(rows, columns), [*free[0], *free[1]])


@op
def einsum(equation: str, *inputs: Tensor, optimize: str = "greedy") -> Tensor:
    """Any number of operands. They are multiplied in pairs, each time those that give the smallest result."""
    sources, arrow, target = "".join(equation.split()).partition("->")
    terms = sources.split(",")
    if not all(re.fullmatch(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*", term) for term in (*terms, target)):
        raise misuse(f"Indices have incorrect format: {equation}")
    if len(terms) != len(inputs):
        raise misuse(f"Got {len(inputs)} arguments for equation '{equation}', expecting {len(terms)}")
    if not arrow:
        target = "..." * ("..." in sources) + "".join(
            sorted(c for c in sources if c.isalpha() and sources.count(c) == 1)
        )
    pending = list(zip(terms, alike(*inputs)))
    sizes: dict[str, int] = {}
    for term, x in pending:
        before, _, after = term.partition("...")
        sizes |= {
            c: n for c, n in (*zip(before, x.shape or ()), *zip(after[::-1], (x.shape or ())[::-1])) if n is not None
        }

    def kept(pair: tuple[int, int]) -> str:
        both = pending[pair[0]][0] + pending[pair[1]][0]
        needed = target + "".join(term for position, (term, _) in enumerate(pending) if position not in pair)
        return "..." * ("..." in both) + "".join(dict.fromkeys(c for c in both if c.isalpha() and c in needed))

    while len(pending) > 2:
        pairs = itertools.combinations(range(len(pending)), 2)
        pair = min(pairs, key=lambda pair: prod(sizes.get(c, _GUESSED_EXTENT) for c in kept(pair) if c.isalpha()))
        term, (second, y), (first, x) = kept(pair), pending.pop(pair[1]), pending.pop(pair[0])
        pending.append((term, apply("Einsum", [x, y], equation=f"{first},{second}->{term}")))
    return apply("Einsum", [x for _, x in pending], equation=f"{','.join(term for term, _ in pending)}->{target}")
