"""Conditional accumulators, in each engine."""

import numpy as np
import pytest

import graphkiln as gk
from support.engines import ENGINES, session_on, together
from support.graph_builder import Graph, element, shape_attr


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(("prefix", "reduction", "expected"), [("", "MEAN", [2, 4]), ("Resource", "SUM", [4, 8])])
def test_fresh_gradients_are_summed_until_enough_have_come(engine, prefix, reduction, expected):
    g, dtype = Graph(), element(np.float32)
    handle = g.op(f"{prefix}ConditionalAccumulator", dtype=dtype, shape=shape_attr([None]), reduction_type=reduction)
    step, gradient = g.placeholder("step", [], np.int64), g.placeholder("gradient")
    apply = g.op(f"{prefix}AccumulatorApplyGradient", handle, step, gradient)
    take = g.op(f"{prefix}AccumulatorTakeGradient", handle, g.const(2, np.int32), dtype=dtype)
    count, set_step = (
        g.op(f"{prefix}AccumulatorNumAccumulated", handle),
        g.op(f"{prefix}AccumulatorSetGlobalStep", handle, step),
    )
    with session_on(engine, g) as session:
        session.run(set_step, {step: 5})
        session.run(apply, {step: 4, gradient: [9, 9]})
        session.run(apply, {step: 5, gradient: [1, 2]})
        with pytest.raises(gk.errors.InvalidArgumentError, match=r"Shape mismatch: expected \[2\], got \[1\]"):
            session.run(apply, {step: 5, gradient: [1]})
        taken, _ = together(lambda: session.run(take), lambda: session.run(apply, {step: 6, gradient: [3, 6]}))
        session.run(apply, {step: 5, gradient: [1, 1]})
        assert (taken.tolist(), session.run(count)) == (expected, 0)


@pytest.mark.parametrize("engine", ENGINES)
def test_a_take_gets_what_its_own_run_applies_later(engine):
    g, dtype = Graph(), element(np.float32)
    handle = g.op("ConditionalAccumulator", dtype=dtype, shape=shape_attr([]))
    take = g.op("AccumulatorTakeGradient", handle, g.const(1, np.int32), dtype=dtype)
    apply = g.op("AccumulatorApplyGradient", handle, g.const(0, np.int64), g.const(2))
    with session_on(engine, g) as session:
        assert together(lambda: session.run([take, apply])[0]) == [2]


@pytest.mark.parametrize("engine", ENGINES)
def test_each_sparse_row_has_its_own_mean(engine):
    g, dtype = Graph(), element(np.float32)
    handle = g.op("SparseConditionalAccumulator", dtype=dtype, shape=shape_attr([5, 1]))
    step, rows, values = g.const(0, np.int64), g.placeholder("rows", [None], np.int64), g.placeholder("values")
    apply = g.op(
        "SparseAccumulatorApplyGradient", handle, step, rows, values, g.const([5, 1], np.int64), has_known_shape=True
    )
    take = g.op("SparseAccumulatorTakeGradient", handle, g.const(1, np.int32), dtype=dtype)
    with session_on(engine, g) as session:
        session.run(apply, {rows: [1, 4], values: [[1], [2]]})
        session.run(apply, {rows: [0, 4], values: [[3], [6]]})
        with pytest.raises(gk.errors.InvalidArgumentError, match="exceeded limits of shape"):
            session.run(apply, {rows: [5], values: [[1]]})
        assert [x.tolist() for x in session.run(take)] == [[0, 1, 4], [[3], [1], [4]], [5, 1]]
