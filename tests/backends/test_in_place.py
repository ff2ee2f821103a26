"""Loops, branches, scatters and lists work in their operands' memory, and no one can tell."""

import os
import random
import re
from functools import partial

import numpy as np
import pytest

from graphkiln.dialects.prim import lists
from graphkiln.dialects.prim.idioms import for_each
from graphkiln.ir.types import I32
from graphkiln.runtime.ptx_sim import Simulator
from support import gpu
from support.programs import assert_agrees, build, type_of

SEEDS = range(*map(int, os.environ.get("GRAPHKILN_FUZZ_SEEDS", "0:60").split(":")))
START = np.arange(12, dtype=np.int32).reshape(4, 3)


def steps(b, rng, tensors, items, trip, depth):
    """Random statements over three tensors and two lists. Old values stay within reach, so some must be copied."""
    tensors, items = list(tensors), list(items)

    def recent(values):
        return values[-1 - min(int(rng.expovariate(0.5)), len(values) - 1)]

    def nested(seed, tensors, items, trip):
        return steps(b, random.Random(seed), tensors, items, trip, depth - 1)

    for _ in range(rng.randint(0, 5)):
        x, kind, index = recent(tensors), rng.randrange(9 if depth else 6), (trip + rng.randrange(4)) % 4
        row, seed = b.slice_axis(recent(tensors), 0, index, 1), rng.random()
        if kind == 0:
            tensors.append(b.scatter(x, b.dims([(index + 1) % 4]), row, rng.choice(["add", "assign"])))
        elif kind == 1:
            flat = b.scatter(b.reshape(x, [x.shape[0] * 3]), b.dims([index]), b.dims([trip + 1], I32), "add")
            tensors.append(b.reshape(flat, x.shape))
        elif kind == 2:
            tensors.append(b.add(x, row))
        elif kind == 3:
            tensors.append(b.concat([x, row], 0))
        elif kind == 4:
            items.append(b.emit(lists.LIST_SET, recent(items), row, index=index))
        elif kind == 5:
            tensors.append(b.add(x, b.emit(lists.LIST_GET, recent(items), index=index, shape=(1, 3), dtype=I32)))
        else:
            if kind == 6:
                start = [*(recent(tensors) for _ in range(3)), recent(items), recent(items)]
                outside = tensors[-1:] * rng.randrange(2)
                results = for_each(
                    b, 2, start, lambda i, *state, s=seed, o=outside: nested(s, [*o, *state[:3]], state[3:], i)
                )
            else:
                which = b.cast(b.dims(index % 2), I32)
                results = b.case(which, [partial(nested, seed + n, tensors, items, trip) for n in range(2)])
            tensors += results[:3]
            items += results[3:]
    chosen = tensors[-3:], items[-2:]
    return [x for values in chosen for x in (rng.sample(values, len(values)) if rng.random() < 0.4 else values)]


def random_program(seed):
    def body(b, x):
        empty = b.emit(lists.LIST_NEW, element=type_of(START[:1]), length=4)
        start = [b.add(x, 1), b.mul(x, 2), x, empty, empty]
        results = for_each(b, 3, start, lambda i, *state: steps(b, random.Random(seed), state[:3], state[3:], i, 2))
        return [*results[:3], *(b.emit(lists.LIST_STACK, items, shape=(1, 3), dtype=I32) for items in results[3:])]

    return build(body, type_of(START, unknown=[0] * (seed % 2)))


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_program(seed):
    assert_agrees(random_program(seed), [START], [-START])


@pytest.mark.parametrize("seed", SEEDS[:15])
def test_a_random_program_as_a_table_of_steps(seed, monkeypatch):
    monkeypatch.setattr("graphkiln.passes.loop.cpu.tuning.MOST_OPS_INLINE", 0)
    monkeypatch.setattr("graphkiln.passes.loop.cpu.tuning.MOST_ITEMS_INLINE", 0)
    assert "@gk.steps" in assert_agrees(random_program(seed), [START], [-START]).text("llvm")


@pytest.mark.sampled(5)
@pytest.mark.parametrize("seed", SEEDS[:15])
def test_a_random_program_on_a_gpu(seed):
    gpu.assert_agrees(Simulator(), random_program(seed), [START], [-START])


def test_a_tensor_stays_in_one_place_through_a_loop_a_branch_and_a_late_read():
    def body(b, x):
        def step(i, table, row):
            changed, old = b.scatter(table, b.dims([i]), row), b.slice_axis(table, 0, i, 1)
            branches = [lambda: [changed], lambda: [b.scatter(changed, b.dims([0]), row, "add")]]
            return [
                *b.case(b.cast(b.dims(i % 2), I32), branches),
                b.add(b.scan(old, 1), b.slice_axis(changed, 0, 0, 1)),
            ]

        return for_each(b, 4, [b.neg(x), b.slice_axis(x, 0, 0, 1)], step)

    text = assert_agrees(build(body, type_of(START, unknown=[0])), [START]).text("loop")
    assert set(re.findall(r'"slot", (\d+)', text)) == {"0"}
