"""Einsum, as diagonals, sums, transposes and at most one matrix product."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from graphkiln.dialects.prim.folding import constant_value
from graphkiln.dialects.prim.primitive import require
from graphkiln.dialects.tf.lowering.registry import TfBuilder, lowers
from graphkiln.ir import dims
from graphkiln.ir.core import Value
from graphkiln.ir.dims import Dim


class _Term(NamedTuple):
    """A tensor with a label for each axis. The axes of an ellipsis are "0", "1", ..., counted from its end."""

    value: Value
    labels: list[str]

    def arranged(self, b: TfBuilder, labels: Sequence[str]) -> Value:
        return b.transpose(self.value, map(self.labels.index, labels))


def _labels(subscripts: str, ellipsis_rank: int) -> list[str]:
    before, ellipsis, after = subscripts.partition("...")
    return [*before, *(str(n) for n in reversed(range(ellipsis_rank if ellipsis else 0))), *after]


def _term(b: TfBuilder, x: Value, subscripts: str) -> _Term:
    named = len(subscripts.replace("...", ""))
    x = b.require_rank(x, at_least=named) if "..." in subscripts else b.require_rank(x, named)
    return _Term(x, _labels(subscripts, x.rank - named))


def _extents(b: TfBuilder, terms: Sequence[_Term]) -> dict[str, Dim]:
    """The extent of each label. Only the axes of an ellipsis broadcast."""
    extents: dict[str, Dim] = {}
    for label, extent in (pair for term in terms for pair in zip(term.labels, term.value.shape)):
        known = extents.setdefault(label, extent)
        extents[label] = (
            b.broadcast_shapes((known,), (extent,))[0] if label.isdigit() else b.require_equal(known, extent)
        )
    return extents


def _diagonals(b: TfBuilder, term: _Term) -> _Term:
    """The term with one axis for each label."""
    while repeated := [label for label in term.labels if term.labels.count(label) > 1]:
        pair = [axis for axis, label in enumerate(term.labels) if label == repeated[0]][:2]
        others = [axis for axis in range(len(term.labels)) if axis not in pair]
        x = b.transpose(term.value, (*others, *pair))
        extent = x.shape[-1]
        diagonal = b.slice_axis(b.reshape(x, (*x.shape[:-2], extent * extent)), -1, 0, extent, extent + 1)
        term = _Term(diagonal, [*(term.labels[axis] for axis in others), repeated[0]])
    return term


def _summed(b: TfBuilder, term: _Term, needed: Sequence[str]) -> _Term:
    unneeded = [axis for axis, label in enumerate(term.labels) if label not in needed]
    return _Term(b.reduce(term.value, unneeded), [label for label in term.labels if label in needed])


def _contracted(b: TfBuilder, left: _Term, right: _Term, output: Sequence[str], extents: dict[str, Dim]) -> _Term:
    # The columns come last in the product, so they should be the result's last axis; but weights stay on the right.
    if output and output[-1] not in right.labels and constant_value(right.value) is None:
        left, right = right, left
    batch = [label for label in left.labels if label in right.labels and label in output]
    inner = [label for label in left.labels if label in right.labels and label not in output]
    rows = [label for label in left.labels if label not in right.labels]
    columns = [label for label in right.labels if label not in left.labels]

    def matrices(term: _Term, first: list[str], second: list[str]) -> Value:
        sizes = (dims.product(extents[label] for label in group) for group in (first, second))
        return b.reshape(term.arranged(b, batch + first + second), (*(extents[label] for label in batch), *sizes))

    operands = matrices(left, rows, inner), matrices(right, inner, columns)
    labels = batch + rows + columns
    return _Term(b.reshape(b.matmul(*operands) if inner else b.mul(*operands), (extents[n] for n in labels)), labels)


def _inflated(b: TfBuilder, term: _Term, output: Sequence[str], extents: dict[str, Dim]) -> Value:
    """The term in the order of `output`. Where that repeats a label, the values go on a diagonal among zeros."""
    shape = [extents[label] for label in output]
    firsts = [output.index(label) for label in output]
    x = term.arranged(b, list(dict.fromkeys(output)))
    x = b.reshape(x, (extent if first == axis else 1 for axis, (extent, first) in enumerate(zip(shape, firsts))))
    for axis, first in enumerate(firsts):
        if first != axis:
            x = b.select(b.eq(b.iota(shape, first), b.iota(shape, axis)), x, 0)
    return x


@lowers("Einsum")
def einsum(b: TfBuilder, operands: list[Value], *, equation: str) -> Value:
    sources, arrow, target = equation.replace(" ", "").partition("->")
    subscripts = sources.split(",")
    well_formed = all(re.fullmatch(r"[^.\d,>-]*(\.\.\.)?[^.\d,>-]*", part) for part in (*subscripts, target))
    require(bool(arrow) and well_formed, f"'{equation}' is not an einsum equation with one '->'")
    require(len(subscripts) == len(operands) <= 2, f"'{equation}' does not have {len(operands)} inputs, or has over 2")
    terms = [_term(b, x, part) for x, part in zip(operands, subscripts)]
    extents = _extents(b, terms)
    ellipsis_rank = sum(map(str.isdigit, extents))
    require("..." in target or not ellipsis_rank, f"the output of '{equation}' has no ellipsis, but an input does")
    output = _labels(target, ellipsis_rank)
    require(all(label in extents for label in output), f"the output of '{equation}' has a label that no input has")
    terms = [_diagonals(b, _Term(b.broadcast(x, map(extents.__getitem__, labels)), labels)) for x, labels in terms]
    if len(terms) == 1:
        return _inflated(b, _summed(b, terms[0], output), output, extents)
    left, right = (_summed(b, term, output + other.labels) for term, other in (terms, terms[::-1]))
    return _inflated(b, _contracted(b, left, right, output, extents), output, extents)
