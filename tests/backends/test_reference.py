"""The reference backend's side of the `Executable` contract."""

import tracemalloc

import numpy as np
import pytest

from graphkiln.backends.reference import ReferenceExecutable
from graphkiln.dialects.prim.builder import PrimBuilder
from graphkiln.ir import DYNAMIC, Function, Region, TensorType
from graphkiln.ir.dims import Symbol
from graphkiln.ir.errors import InvalidArgumentError
from graphkiln.ir.kinds import RETURN
from graphkiln.ir.types import F32
from graphkiln.runtime.executable import ArgumentMismatch


def runner(build, handler=None):
    """`build(b, x)` for a vector `x` of any length."""
    body = Region([TensorType((Symbol(),), F32)])
    b = PrimBuilder(body)
    b.create(RETURN, build(b, *body.arguments))
    return ReferenceExecutable(Function("main", body), lambda call: handler).run


@pytest.mark.parametrize("wrong", [[1.0], np.zeros(2), np.zeros((1, 2), "f"), np.zeros(4, "f")[::2]])
def test_arguments_must_be_exact(wrong):
    with pytest.raises(ArgumentMismatch):
        runner(lambda b, x: [x])(wrong)


def test_results_share_no_memory():
    run, x = runner(lambda b, x: [x, x, b.constant([1, 2], F32)]), np.zeros(2, "f")
    first, second, constant = run(x)
    first[:] = constant[:] = 9
    assert (x.tolist(), second.tolist(), run(x)[2].tolist()) == ([0, 0], [0, 0], [1, 2])


def test_a_host_result_binds_its_extent_and_is_checked():
    def build(b, x):
        (kept,) = b.host("filter", [x], [TensorType((DYNAMIC,), F32)])
        return [b.dims(kept.shape[0] * 2)]

    assert runner(build, lambda x: [x[x > 0]])(np.float32([1, -1, 2])) == [4]
    with pytest.raises(InvalidArgumentError, match=r"expected a float32 tensor of shape \[\?\], got float64"):
        runner(build, lambda x: [np.zeros(1)])(np.float32([1]))


def test_derived_extents_follow_a_loop():
    def build(b, x):
        def halve(values):
            return [b.slice_axis(values[0], 0, 0, values[0].shape[0] // 2)]

        return b.while_loop([x], lambda values: b.gt(b.dims(values[0].shape[0]), 3), halve)

    assert runner(build)(np.arange(20, dtype="f"))[0].tolist() == [0, 1]


def test_dead_values_are_freed():
    def build(b, x):
        for _ in range(40):
            x = b.neg(x)
        return [x]

    run, x = runner(build), np.ones(1 << 18, "f")
    tracemalloc.start()
    run(x)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 6 * x.nbytes
