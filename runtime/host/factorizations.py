"""Dense matrix factorisations, by NumPy's LAPACK. Each routine takes a batch of matrices."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graphkiln.dialects.prim.numerics import nonzero_size
from graphkiln.ir.attributes import Array
from graphkiln.ir.errors import InvalidArgumentError
from graphkiln.ir.limits import check_allocation
from graphkiln.ir.types import TensorType
from graphkiln.runtime.executable import Handler, HostCall
from graphkiln.runtime.host.dispatch import Host, binds


def _solve(matrices: Array, sides: Array) -> Sequence[Array]:
    try:
        return [np.linalg.solve(matrices, sides)]
    except np.linalg.LinAlgError:
        raise InvalidArgumentError("Input is not invertible.") from None


def _svd(matrix: Array, *, full: bool, vectors: bool) -> Sequence[Array]:
    if not vectors:
        return [np.linalg.svd(matrix, compute_uv=False)]
    left, values, right = np.linalg.svd(matrix, full)
    return [values, left, right.conj().T]


def _reflectors(matrices: Array) -> Sequence[Array]:
    transposed, scales = np.linalg.qr(matrices, "raw")
    return [transposed.swapaxes(-1, -2), scales]


def _eig(matrix: Array, *, vectors: bool, real: bool) -> Sequence[Array]:
    """Like TensorFlow, this puts only a complex matrix's values in order of magnitude."""
    matrix = matrix.real if real else matrix
    parts = np.linalg.eig(matrix) if vectors else [np.linalg.eigvals(matrix)]
    order = slice(None) if real else np.argsort(np.abs(parts[0]), kind="stable")
    return [part[..., order].astype(complex) for part in parts]


def _schur(matrix: Array) -> Sequence[Array]:
    """NumPy has no Schur form, but orthogonalising the eigenvectors gives it.

    Where they are nearly dependent, only the first columns come out triangular, and the rest goes round again.
    """
    size, done = len(matrix), 0
    form, basis = matrix.copy(), np.eye(size, dtype=matrix.dtype)
    rounding = 10 * np.finfo(matrix.dtype).eps * np.linalg.norm(matrix)
    while done < size:
        rest = form[done:, done:]
        turn = np.linalg.qr(np.linalg.eig(rest if rest.imag.any() else rest.real)[1])[0]
        form[done:] = turn.conj().T @ form[done:]
        form[:, done:], basis[:, done:] = form[:, done:] @ turn, basis[:, done:] @ turn
        is_left = np.abs(np.tril(form, -1)[:, done + 1 :]).max(0, initial=0) > rounding
        done += 1 + int(np.append(is_left, True).argmax())
    return [np.triu(form), basis]


_BATCHED: dict[str, Callable[..., Sequence[Array]]] = {
    "determinant": lambda matrices: [np.linalg.det(matrices)],
    "log_determinant": np.linalg.slogdet,
    "reflectors": _reflectors,
    "solve": _solve,
}

# A matrix on which one of these fails gives NaN, and leaves the others of its batch alone.
_ONE_BY_ONE: dict[str, Callable[..., Sequence[Array]]] = {
    "cholesky": lambda matrix: [np.linalg.cholesky(matrix)],
    "eig": _eig,
    "eigh": np.linalg.eigh,
    "least_squares": lambda matrix, sides: np.linalg.lstsq(matrix, sides)[:1],
    "qr": lambda matrix, *, full: np.linalg.qr(matrix, "complete" if full else "reduced"),
    "schur": _schur,
    "svd": _svd,
}


def _for_each_matrix(routine: Callable[..., Sequence[Array]], operands: Sequence[Array]) -> Sequence[Array]:
    def attempt(matrices: Sequence[Array]) -> Sequence[Array] | None:
        try:
            return routine(*matrices)
        except np.linalg.LinAlgError:
            return None

    batch = operands[0].shape[:-2]
    found = {at: attempt([operand[at] for operand in operands]) for at in np.ndindex(batch)}
    sample = next((parts for parts in found.values() if parts is not None), None)
    sample = sample or routine(*(np.eye(*operand.shape[-2:], dtype=operand.dtype) for operand in operands))
    results = [np.full(batch + part.shape, np.nan, part.dtype) for part in sample]
    for at, parts in found.items():
        for result, part in zip(results, parts or ()):
            result[at] = part
    return results


@binds("factorize")
def _bind(call: HostCall, _: Host) -> Handler:
    name, options = call.attrs["routine"], call.attrs["options"]
    dtypes = [type_.dtype.numpy for type_ in call.result_types if isinstance(type_, TensorType)]

    def factorize(*operands: Any) -> list[Array]:
        *batch, rows, columns = operands[0].shape
        widest = max(rows, columns) if options.get("full") else operands[-1].shape[-1] if len(operands) > 1 else 1
        size = nonzero_size((*batch, max(rows, columns), widest)) * operands[0].itemsize
        check_allocation(size, "the factors", given=sum(operand.nbytes for operand in operands))
        with np.errstate(all="ignore"):
            if name in _BATCHED:
                results = _BATCHED[name](*operands)
            else:
                results = _for_each_matrix(functools.partial(_ONE_BY_ONE[name], **options), operands)
        return [np.asarray(result, dtype, order="C") for result, dtype in zip(results, dtypes, strict=True)]

    return factorize
