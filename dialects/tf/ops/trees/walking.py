"""Takes rows down trees, a level at a time. A leaf leads to itself, so no step depends on how far a row has come."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from graphkiln.dialects.prim import scalars
from graphkiln.dialects.prim.folding import constant_value
from graphkiln.dialects.prim.idioms import for_each, take, within
from graphkiln.dialects.prim.primitive import require
from graphkiln.dialects.tf.lowering.registry import TfBuilder
from graphkiln.dialects.tf.trees import FROZEN_ARRAYS, Forest, Test
from graphkiln.ir import dims
from graphkiln.ir.core import Value
from graphkiln.ir.dims import DYNAMIC, Dim
from graphkiln.ir.types import F32, I32, U8, TensorType

_TREES_AT_ONCE = 64
"""Their nodes stay in the cache while all rows pass, and a row needs no more memory however many trees there are."""
_BITS_IN_A_WORD = 31

FOREST_TYPES = Forest(
    nodes=TensorType((5, DYNAMIC), I32),
    values=TensorType((DYNAMIC, DYNAMIC), F32),
    members=TensorType((DYNAMIC,), U8),
    roots=TensorType((DYNAMIC, DYNAMIC), I32),
    depths=TensorType((DYNAMIC, DYNAMIC), I32),
)


def arrays_of(b: TfBuilder, handle: Value, types: Sequence[TensorType]) -> list[Value]:
    """What a resource holds: weights if it is frozen, or else the host's arrays at this moment."""
    if (frozen := b.op.attrs.get(FROZEN_ARRAYS)) is None:
        return b.host("trees.read", [handle], types, count=len(types))
    require(len(frozen) == len(types), f"expected a resource of {len(types)} arrays, but it has {len(frozen)}")
    return [b.constant(array) for array in frozen]


def _field(b: TfBuilder, table: Value, shift: int = 0, bits: int = 0) -> Callable[[Value], Value]:
    def read(nodes: Value) -> Value:
        word = b.gather(table, nodes)
        return b.and_(b.apply(scalars.SHIFT_RIGHT, word, shift), (1 << bits) - 1) if bits else word

    return read


def _packed(b: TfBuilder, tables: Sequence[Value]) -> list[Callable[[Value], Value]]:
    """How to read each table. Gathers are most of the work, so small constants share a word for as long as they fit."""
    readers, word, places, used = [_field(b, table) for table in tables], np.zeros((), np.int32), {}, 0
    for position, array in enumerate(map(constant_value, tables)):
        if array is None or array.min() < 0:
            continue
        if not (bits := int(array.max()).bit_length()):
            readers[position] = lambda _: b.constant(0, I32)
        elif used + bits <= _BITS_IN_A_WORD:
            word, places[position], used = word | array << used, (used, bits), used + bits
    return [_field(b, b.constant(word), *places[i]) if i in places else reader for i, reader in enumerate(readers)]


def stepper(b: TfBuilder, forest: Forest[Value], features: Sequence[Value]) -> Callable[[Value], Value]:
    """What takes nodes, with the rows on their first axis, one level down. `features` are matrices of those rows."""
    jumps, tests, feature_ids, dimension_ids, thresholds = (take(b, forest.nodes, 0, row) for row in range(5))
    widths = [feature.shape[1] for feature in features]
    b.check(within(b, feature_ids, len(features)), "a tree splits on feature ", feature_ids, f" of {len(features)}")
    width = b.gather(b.cast(b.dims(widths), I32), feature_ids)
    is_there = b.or_(b.eq(jumps, 0), b.and_(b.le(0, dimension_ids), b.lt(dimension_ids, width)))
    b.check(is_there, "a tree splits on dimension ", dimension_ids, " of feature ", feature_ids, ", which has ", width)
    columns = b.add(b.gather(b.cast(b.dims(b.offsets(widths)), I32), feature_ids), dimension_ids)
    matrix = b.concat(features, 1)
    b.require_le(1, matrix.shape[1], "the trees have no features to split on")
    readers, known = _packed(b, [jumps, columns, tests, thresholds]), constant_value(tests)

    def step(nodes: Value) -> Value:
        jump, column, test, threshold = (read(nodes) for read in readers)
        x = b.gather(matrix, b.broadcast(column, (matrix.shape[0], *nodes.shape[1:])), 1, 1)
        is_second = b.gt(x, threshold)
        if known is None or Test.UNEQUAL in known:
            is_second = b.select(b.eq(test, int(Test.UNEQUAL)), b.ne(x, threshold), is_second)
        if known is None or Test.MEMBER in known:
            byte = b.cast(b.gather(forest.members, b.add(threshold, b.apply(scalars.SHIFT_RIGHT, x, 3))), I32)
            bit = b.and_(b.apply(scalars.SHIFT_RIGHT, byte, b.and_(x, 7)), 1)
            is_second = b.select(b.eq(test, int(Test.MEMBER)), b.ne(bit, 0), is_second)
        return b.add(b.add(nodes, jump), b.min(b.cast(is_second, I32), jump))

    return step


def descend(b: TfBuilder, step: Callable[[Value], Value], nodes: Value, levels: Value) -> Value:
    return for_each(b, b.as_extent(levels), [nodes], lambda _, at: [step(at)])[0]


def sum_of_leaves(b: TfBuilder, forest: Forest[Value], features: Sequence[Value]) -> Value:
    """For each row, the sums of each group of trees in turn."""
    step, rows, (groups, trees) = stepper(b, forest, features), features[0].shape[0], forest.roots.shape
    width = _TREES_AT_ONCE
    if isinstance(trees, int) and isinstance(groups, int) and trees:
        width = min(-(-_TREES_AT_ONCE // (8 * groups)), -(-trees // 8)) * 8  # whole vectors
    blocks = dims.ceildiv(trees, width)
    roots, depths = (b.pad(x, (0, 0), (groups, blocks * width)) for x in (forest.roots, forest.depths))

    def add_block(block: Dim, sums: Value) -> list[Value]:
        tops, deepest = (b.slice_axis(x, 1, block * width, width) for x in (roots, depths))
        below = step(b.reshape(tops, (1, groups, width)))  # all rows read the same nodes, which takes fewer gathers
        leaves = descend(b, step, below, b.sub(b.reduce(deepest, [0, 1], "max"), 1))
        return [b.add(sums, b.reduce(b.gather(forest.values, leaves), [2]))]

    sums = b.full((rows, groups, forest.values.shape[1]), 0, F32)
    sums = for_each(b, blocks, [sums], add_block)[0] if blocks != 0 else sums
    return b.reshape(sums, (rows, groups * forest.values.shape[1]))
