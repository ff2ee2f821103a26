"""Fused attention on the CPU gives the answers of its unfused primitives."""

import math

import numpy as np
import pytest

from graphkiln.dialects.loop.kernels import ARENA
from graphkiln.dialects.loop.target import CpuTarget
from graphkiln.ir import Module, TensorType
from graphkiln.ir.dims import Symbol
from graphkiln.ir.pass_manager import run_passes
from graphkiln.ir.types import F32, I32
from support.gpu_programs import normal, softmax
from support.programs import ISAS, assert_agrees, build, listing_for, use_isa

LOWEST = float(np.finfo(np.float32).min)


def attend(b, q, k, v, mask=lambda scores: scores):
    scores = b.mul(b.matmul(q, b.move_axis(k, -1, -2)), 0.25)
    return b.matmul(softmax(b, mask(scores)), v)


def causal(fill):
    def body(b, q, k, v):
        def mask(scores):
            query, key = (b.iota(scores.shape[-2:], axis, I32) for axis in (0, 1))
            return b.select(b.le(key, query), scores, fill)

        return attend(b, q, k, v, mask)

    return body


def biased(b, q, k, v, bias):
    return attend(b, q, k, v, lambda scores: b.add(scores, bias))


def check(function, *calls):
    text = assert_agrees(function, *calls, tolerance=2e-5).text("loop")
    assert '"loop.attention"' in text
    return text


@pytest.mark.parametrize("isa", ISAS)
def test_any_number_of_queries_and_keys(isa, monkeypatch):
    use_isa(monkeypatch, isa)
    queries, keys = Symbol(), Symbol()
    types = [TensorType((3, *shape), F32) for shape in ((queries, 20), (keys, 20), (keys, 9))]
    sizes = [(1, 1), (7, 16), (300, 17), (5, 600), (4, 0), (0, 4)]
    check(build(attend, *types), *(normal((3, m, 20), (3, n, 20), (3, n, 9)) for m, n in sizes))


@pytest.mark.parametrize("fill", [-math.inf, LOWEST, -1e4, -3.0])
def test_a_causal_mask_is_skipped_only_where_it_leaves_no_weight(fill):
    q, k, v = normal(*[(2, 700, 16)] * 3)
    poisoned = np.where(np.arange(700)[:, None] == 650, np.inf, v).astype(np.float32)
    assert "skips = true" in check(build(causal(fill), q, k, v), [q, k, v], [q, k, poisoned], [0 * q, k, v])


@pytest.mark.parametrize("fill", [-math.inf, LOWEST, -1e4])
def test_padding_at_either_end_or_everywhere(fill):
    q, k, v, _ = arrays = normal((9, 16), (800, 16), (800, 16), (800,))
    kept = [np.arange(800) < 5, np.arange(800) > 790, np.zeros(800, bool)]
    whole = np.rint(q) * 4, np.rint(k)  # whose scores stay exact beside the fill
    check(build(biased, *arrays), *([*whole, v, np.where(keep, 0, fill).astype(np.float32)] for keep in kept))


@pytest.mark.parametrize("late", [1e5, math.inf, math.nan])
def test_a_product_that_outweighs_its_mask_is_not_skipped(late):
    q, k, v = normal((9, 16), (800, 16), (800, 16))
    k[700, 3], bias = late, np.where(np.arange(800) < 5, 0, -1e4).astype(np.float32)
    check(build(biased, q, k, v, bias), [np.sign(q), k, v, bias])


def test_grouped_heads_read_one_copy_of_their_keys_and_values():
    def grouped(b, q, k, v):
        shared = (b.broadcast(b.reshape(x, (2, 1, 50, 16)), (2, 3, 50, 16)) for x in (k, v))
        return attend(b, q, *(b.reshape(x, (6, 50, 16)) for x in shared))

    arrays = normal((6, 50, 16), (2, 50, 16), (2, 50, 16))
    assert check(build(grouped, *arrays), arrays).count('"loop.kernel"') == 1


def test_keys_and_values_that_lie_a_feature_at_a_time():
    arrays = normal((2, 13, 24), (2, 24, 45), (2, 19, 45))
    function = build(lambda b, q, k, v: attend(b, q, b.move_axis(k, 1, 2), b.move_axis(v, 1, 2)), *arrays)
    assert "transpose_keys = false, transpose_values = true" in check(function, arrays)


def test_a_causal_mask_over_many_positions_takes_no_memory():
    module = Module({"main": build(causal(-1e9), *[TensorType((4, 40_000, 64), F32)] * 3)})
    run_passes(module, "cpu-kernels")
    assert module.main.attrs[ARENA] == 0


@pytest.mark.parametrize("arch", ["avx512", "avx2", "baseline", "neon"])
@pytest.mark.parametrize("head", [(1, 1), (1, 128), (128, 1), (128, 128), (17, 65)])
def test_every_head_fits_the_stack(arch, head):
    types = [TensorType((5000, features), F32) for features in (head[0], *head)]
    assert 'kind = "attention"' in listing_for(CpuTarget(arch), build(attend, *types), "loop")
