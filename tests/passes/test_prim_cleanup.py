"""Random programs give the same results, special values included, before and after `prim-cleanup`."""

import random

import numpy as np
import pytest

import graphkiln.passes.pipelines  # noqa: F401
from graphkiln.backends.reference import ReferenceExecutable
from graphkiln.dialects.prim import scalars
from graphkiln.dialects.prim.builder import PrimBuilder
from graphkiln.ir import Function, Module, Region, TensorType
from graphkiln.ir.dims import Symbol, product
from graphkiln.ir.kinds import RETURN
from graphkiln.ir.pass_manager import run_passes
from graphkiln.ir.types import F16, F32, F64, I32

SPECIAL = [0.0, -0.0, 1.0, -1.0, 2.0, 0.25, 3.0, np.inf, -np.inf, np.nan]
BINARY = [scalars.ADD, scalars.SUB, scalars.MUL, scalars.DIV, scalars.MAX, scalars.MIN]


def like(b, rng, x, pool):
    """Something that broadcasts to the shape of `x`."""
    peers = [value for value in pool if value.shape == x.shape]
    if peers and rng.random() < 0.4:
        return rng.choice(peers)
    shape = [n if isinstance(n, int) and rng.random() < 0.3 else 1 for n in x.shape][rng.randint(0, x.rank) :]
    return b.constant(np.reshape(rng.choices(SPECIAL, k=int(np.prod(shape))), shape), F32)


def loop(b, rng, x, pool):
    def body(carried):
        inner = [*pool, *carried[1:]]
        for _ in range(4):
            inner.append(step(b, rng, inner, loops=False))
        return [b.add(carried[0], 1), b.add(carried[1], like(b, rng, carried[1], inner[-4:])), carried[2]]

    trips = rng.randint(0, 3)
    return rng.choice(b.while_loop([b.constant(0, I32), x, rng.choice(pool)], lambda v: b.lt(v[0], trips), body)[1:])


def step(b, rng, pool, loops=True):
    x = rng.choice(pool[-3:])
    axis = rng.randrange(x.rank) if x.rank else None
    match rng.randrange(13 if x.rank else 6):
        case 0 | 1:
            return b.apply(rng.choice(BINARY), *rng.sample([x, like(b, rng, x, pool)], 2))
        case 2:
            return b.neg(x)
        case 3:
            return b.cast(b.cast(x, rng.choice([F16, F64])), F32)
        case 4:
            return b.select(b.not_(b.lt(x, like(b, rng, x, pool))), x, like(b, rng, x, pool))
        case 5 if x.rank < 4:
            return b.broadcast(x, (rng.randint(1, 2), *(rng.randint(1, 2) if n == 1 else n for n in x.shape)))
        case 6:
            return b.reshape(x, (*x.shape[:axis], product(x.shape[axis:]), *[1] * rng.randint(0, 1)))
        case 7 if isinstance(extent := x.shape[axis], int):
            start, stride = rng.randrange(extent), rng.choice([1, 1, 2, -1])
            count = rng.randint(1, len(range(extent)[start::stride]))
            return b.slice_axis(x, axis, start, count, stride)
        case 8:
            return b.concat([x, b.broadcast(like(b, rng, x, pool), x.shape)], axis)
        case 9:
            low = [rng.randint(0, 1) for _ in x.shape]
            return b.pad(x, low, [n + a for n, a in zip(x.shape, low)], rng.choice(SPECIAL))
        case 10:
            return b.reduce(b.add(x, 0.0), [axis], "max")  # adding 0.0 makes the order of the zeros irrelevant
        case 11 if loops:
            return loop(b, rng, x, pool)
    return b.transpose(x, rng.sample(range(x.rank), x.rank))


def same_before_and_after(body, arguments, compare):
    module = Module({"main": Function("main", body)})
    expected = ReferenceExecutable(module.main, None).run(*arguments)
    run_passes(module, "prim-cleanup", verify_each=True)
    for found, wanted in zip(ReferenceExecutable(module.main, None).run(*arguments), expected, strict=True):
        compare(found, wanted)
    return module


def assert_same_bits(found, wanted):
    np.testing.assert_array_equal(found, wanted, strict=True)
    np.testing.assert_array_equal(np.signbit(found[found == 0]), np.signbit(wanted[wanted == 0]))


@pytest.mark.parametrize("first_seed", range(0, 400, 100))
def test_results_are_identical(first_seed):
    for seed in range(first_seed, first_seed + 100):
        rng = random.Random(seed)
        body = Region([TensorType((rng.choice([2, Symbol()]), 3, 2), F32)])
        b, pool = PrimBuilder(body), list(body.arguments)
        for _ in range(12):
            pool.append(step(b, rng, pool))
        b.create(RETURN, [pool[-1], rng.choice(pool)])
        values = rng.choices(SPECIAL + [rng.uniform(-5, 5) for _ in range(20)], k=12)
        same_before_and_after(body, [np.float32(values).reshape(2, 3, 2)], assert_same_bits)


@pytest.mark.parametrize("groups", [1, 2, 4])
def test_a_padded_and_normalised_convolution_becomes_one_with_a_bias(groups):
    rng = np.random.default_rng(groups)
    body = Region([TensorType((2, 4, 5, 5), F32)])
    b = PrimBuilder(body)
    padded = b.move_axis(b.pad(body.arguments[0], (0, 0, 1, 2), (2, 4, 7, 7)), 1, 3)
    weights = b.constant(rng.normal(size=(3, 3, 4 // groups, 8)), F32)
    y = b.conv(padded, weights, strides=(2, 1), dilations=(1, 2), low=(1, 0), size=(4, 3), groups=groups)
    bias, scale, offset = (b.constant(rng.normal(size=(8, 1, 1)), F32) for _ in range(3))
    y = b.apply(scalars.ADD, b.div(b.sub(b.move_axis(y, 3, 1), bias), scale), offset, reassociate=True)
    b.create(RETURN, [b.move_axis(y, 1, 3)])
    x = rng.normal(size=(2, 4, 5, 5)).astype(np.float32)
    module = same_before_and_after(body, [x], lambda a, c: np.testing.assert_allclose(a, c, rtol=1e-4, atol=1e-4))
    work = [op.name for op in module.walk() if op.name not in ("prim.constant", "prim.broadcast")]
    assert work == ["prim.transpose", "prim.conv", "prim.add", "func.return"]
