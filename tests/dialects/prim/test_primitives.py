"""The evaluators and index maps of the primitives, against their definitions written out as loops."""

import itertools

import numpy as np
import pytest

from graphkiln.dialects.prim import contractions, folding, movement, reductions, scalars
from graphkiln.dialects.prim.builder import PrimBuilder
from graphkiln.ir import Region, TensorType
from graphkiln.ir.dims import Symbol
from graphkiln.ir.errors import InvalidArgumentError
from graphkiln.ir.types import BF16, F32, I32


def builder(*shapes):
    region = Region(TensorType(tuple(shape), F32) for shape in shapes)
    return PrimBuilder(region), *region.arguments


def names(b):
    return [op.name for op in b.region]


VIEWS = [
    lambda b, x: b.reshape(x, (4, 1, 6)),
    lambda b, x: b.reshape(x, (2, 2, 6)),
    lambda b, x: b.transpose(x, (2, 0, 1)),
    lambda b, x: b.broadcast(x, (2, 2, 3, 4)),
    lambda b, x: b.slice(x, (1, 2, 0), (1, 3, 2), (1, -1, 3)),
    lambda b, x: b.windows(x, (1, 2, 2), (1, 1, 1), (1, 1, 2), (0, 0, 0), (2, 2, 2)),
]


@pytest.mark.parametrize("make", VIEWS)
def test_the_index_map_of_a_view_agrees_with_its_evaluator(make):
    op, x = make(*builder((2, 3, 4))).op, np.arange(24.0).reshape(2, 3, 4)
    result = op.kind.evaluate(x, **op.attrs)
    assert result.shape == op.result.shape
    for index in np.ndindex(result.shape):
        source = op.kind.source_index(op, index)
        assert result[index] == x[source]
        assert op.kind.result_index is None or op.kind.result_index(op, source) == index


def test_pad_spreads_and_crops():
    x = np.arange(1, 5)
    for low, step, size in itertools.product(range(-9, 6), (1, 2, 3), (0, 3, 9)):
        placed = {low + step * i: value for i, value in enumerate(x)}
        padded = movement.PAD.evaluate(x, np.array(-1), low=(low,), step=(step,), shape=(size,))
        assert padded.tolist() == [placed.get(i, -1) for i in range(size)]


@pytest.mark.parametrize(("groups", "depth"), [(1, 3), (2, 2), (4, 1)])
def test_conv(groups, depth):
    rng = np.random.default_rng(0)
    x, w = rng.normal(size=(2, 7, groups * depth)), rng.normal(size=(3, depth, 4))
    expected = np.zeros((2, 4, 4))
    for position, tap, channel, out in np.ndindex(4, 3, depth, 4):
        if 0 <= (at := 2 * position + 2 * tap - 1) < 7:
            expected[:, position, out] += x[:, at, out // (4 // groups) * depth + channel] * w[tap, channel, out]
    found = contractions.CONV.evaluate(x, w, strides=(2,), dilations=(2,), low=(1,), size=(4,), groups=groups)
    np.testing.assert_allclose(found, expected)


def test_scatter_goes_in_order_and_drops_what_is_outside():
    operands = np.ones(3), np.array([2, -1, 2, 3, 0]), np.array([5.0, 6, 7, 8, 9])
    assert movement.SCATTER.evaluate(*operands, combine="assign").tolist() == [9, 1, 7]
    assert movement.SCATTER.evaluate(*operands, combine="mul").tolist() == [9, 1, 35]


def test_argsort_keeps_ties_in_order_and_nan_last():
    assert reductions.ARGSORT.evaluate(np.array([1, np.nan, 3, 1]), descending=True).tolist() == [2, 0, 3, 1]
    assert reductions.ARGSORT.evaluate(np.array([0, -128, 0], np.int8), descending=True).tolist() == [0, 2, 1]


def test_short_floats_accumulate_in_f32():
    assert reductions.REDUCE.evaluate(np.ones((1024, 2), BF16.numpy), axes=(0,), combine="add").tolist() == [1024] * 2


def test_denormals_are_flushed():
    assert scalars.MUL.evaluate(np.float32([1e-20, 1e-39]), np.float32([1e-20, 1e10])).tolist() == [0, 0]


def test_the_builder_folds_and_reuses():
    b, x = builder((2,))
    assert folding.constant_value(b.add(b.constant([1, 2], F32), 3)).tolist() == [4, 5]
    assert b.mul(x, 2) is b.mul(x, 2)
    assert b.apply(scalars.ADD, x, x, reassociate=True) is not b.add(x, x)


def test_shape_arithmetic_stays_symbolic():
    n = Symbol("n")
    b, x = builder((n, 6))
    assert b.as_dims(b.mul(b.dims(x.shape, I32), 2)) == [2 * n, 12]
    assert b.as_dim(b.reduce(b.dims(x.shape), [0], "mul")) == 6 * n
    assert "prim.read_dim" not in names(b)


def test_equality_of_extents_has_three_answers():
    n, m = Symbol("n"), Symbol("m")
    (b,) = builder()
    b.require_equal(2 * n, n + n)
    assert names(b) == []
    b.require_equal(n, m)
    b.require_equal(m, n)
    assert names(b) == ["prim.check_dims"]
    with pytest.raises(InvalidArgumentError, match="Dimensions must be equal"):
        b.require_equal(n, n + 1)


def test_broadcasting_never_unifies_two_symbols():
    b, x, y = builder((Symbol("n"),), (Symbol("m"),))
    assert b.add(x, y).shape not in (x.shape, y.shape)


def test_an_abandoned_loop_leaves_no_users_behind():
    b, x = builder((2,))

    def condition(values):
        raise InvalidArgumentError("no")

    with pytest.raises(InvalidArgumentError):
        b.while_loop([x], condition, lambda values: [b.add(values[0], x)])
    assert not x.users
