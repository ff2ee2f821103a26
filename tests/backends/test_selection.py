"""The front of a sort is the same when it is selected: ties keep their order, and NaN comes last."""

import os
import random

import ml_dtypes
import numpy as np
import pytest

from graphkiln.ir import dims
from support.programs import ISAS, assert_agrees, build, on_cpu, type_of, use_isa

SEEDS = range(*map(int, os.environ.get("GRAPHKILN_FUZZ_SEEDS", "0:24").split(":")))
DTYPES = [np.float32, np.float64, np.float16, ml_dtypes.bfloat16, np.int8, np.int32, np.uint64, np.float32]


def draw(seed, shape, dtype):
    rng = np.random.default_rng(seed)
    values = rng.integers(-50, 50, shape) // rng.choice([1, 30])
    values = np.sort(values) if seed % 5 == 0 else values
    if np.dtype(dtype).kind in "iu":
        return values.astype(dtype)
    odd = rng.choice([np.nan, np.inf, -np.inf, -0.0], shape, p=[0.7, 0.1, 0.1, 0.1])
    return np.where(rng.random(shape) < rng.choice([0, 0.1, 0.99]), odd, values).astype(dtype)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_selection(seed, monkeypatch):
    use_isa(monkeypatch, ISAS[seed % 3])
    rng = random.Random(seed)
    dtype, count, descending = DTYPES[seed % len(DTYPES)], rng.choice([1, 2, 7, 40]), rng.random() < 0.7
    is_unknown = rng.random() < 0.5
    lengths = [rng.choice([81, 96, 1000]), *([0, 1, 5, 41] if is_unknown else [])]
    calls = [[draw(seed, (5, length), dtype)] for length in lengths]

    def body(b, x):
        return b.slice_axis(b.argsort(x, descending=descending), 1, 0, dims.minimum(count, x.shape[1]))

    function = build(body, type_of(calls[0][0], [1] if is_unknown else []))
    assert "loop.top" in on_cpu(function).text("loop")
    assert_agrees(function, *calls)


@pytest.mark.parametrize("length", [3, 4096, 300_001])
def test_a_selection_from_rows_that_fill_little_of_the_tree_or_more_than_it(length):
    x = np.random.default_rng(0).integers(0, 9999, (2, length)).astype(np.float32)
    x[1].sort()

    def body(b, x):
        return b.slice_axis(b.argsort(x, descending=True), 1, 0, dims.minimum(200, x.shape[1]))

    assert_agrees(build(body, type_of(x, [1])), [x])
