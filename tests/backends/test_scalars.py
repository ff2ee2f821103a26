"""Every scalar primitive, on every element type that it takes, at ordinary and awkward values."""

import itertools

import numpy as np
import pytest

from graphkiln.backends.reference import ReferenceExecutable
from graphkiln.dialects.prim import scalars
from graphkiln.ir.types import F16, F32
from support.programs import ISAS, assert_agrees, build, on_cpu, use_isa
from support.scalars import NUMERIC, SCALARS, arity, awkward

ROUNDED_ONCE = {"add", "sub", "mul", "div", "sqrt"}


@pytest.mark.parametrize("isa", ["", "baseline"])
@pytest.mark.parametrize("dtype", NUMERIC, ids=str)
@pytest.mark.sampled(3)
def test_scalars_agree_with_numpy(dtype, isa, monkeypatch):
    use_isa(monkeypatch, isa)
    x, y = map(np.ascontiguousarray, np.array([*itertools.product(awkward(dtype), repeat=2)], dtype.numpy).T)
    usable = [scalar for scalar in SCALARS if arity(scalar, dtype)]
    function = build(lambda b, *xs: [b.apply(scalar, *xs[: arity(scalar, dtype)]) for scalar in usable], x, y)
    results = zip(usable, on_cpu(function).run(x, y), ReferenceExecutable(function, None).run(x, y), strict=True)
    for scalar, got, want in results:
        assert got.dtype == want.dtype
        if want.dtype.kind in "biu":
            np.testing.assert_array_equal(got, want, scalar.name)
            continue
        exact = dtype.kind == "f" and (scalar.cost == 1 or scalar.mnemonic in ROUNDED_ONCE)
        tolerance = (
            0 if exact else {"f16": 2e-3, "bf16": 1e-2, "f32": 1e-6, "complex<f32>": 1e-5}.get(dtype.name, 1e-13)
        )
        wide = complex if want.dtype.kind == "c" else float
        atol = tolerance if dtype.kind == "c" else 0
        np.testing.assert_allclose(got.astype(wide), want.astype(wide), tolerance, atol, err_msg=scalar.name)


@pytest.mark.parametrize("isa", ["", "baseline"])
@pytest.mark.parametrize("source", NUMERIC, ids=str)
@pytest.mark.sampled(3)
def test_every_cast(source, isa, monkeypatch):
    use_isa(monkeypatch, isa)
    x = awkward(source)
    assert_agrees(build(lambda b, x: [b.cast(x, dtype) for dtype in NUMERIC], x), [x])


def test_half_conversion_without_hardware_is_exact(monkeypatch):
    use_isa(monkeypatch, "baseline")
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    with np.errstate(invalid="ignore"):
        ties = (halves[:-1].astype(np.float32) + halves[1:].astype(np.float32)) / 2
        singles = np.concatenate([ties, np.nextafter(ties, np.float32(0)), np.float32([65519, 65520, 1e9, 2e-8])])
    singles = singles[~(np.abs(singles) < 1e-30)]
    assert_agrees(build(lambda b, h, s: [b.cast(h, F32), b.cast(s, F16)], halves, singles), [halves, singles])


@pytest.mark.parametrize("isa", ISAS)
def test_a_power_is_rounded_once_so_whole_results_are_exact(isa, monkeypatch):
    use_isa(monkeypatch, isa)
    rng = np.random.default_rng(0)
    whole = np.array([*itertools.product(range(-20, 300), range(-4, 25))], np.float32).T
    bases = np.concatenate([np.geomspace(2e-38, 3e38, 20_000), 1 + rng.normal(size=20_000) / 100]).astype(np.float32)
    powers = (rng.uniform(-160, 140, bases.size) / np.log2(bases.astype(float) + 1e-9)).astype(np.float32)
    x, y = np.concatenate([whole, [bases, powers]], 1)
    (got,) = on_cpu(build(lambda b, x, y: b.apply(scalars.POW, x, y), x, y)).run(x, y)
    with np.errstate(all="ignore"):
        want = x.astype(float) ** y
        rounded = want.astype(np.float32)
    is_exact = (rounded == want) & (np.abs(want) > 2e-38)
    np.testing.assert_array_equal(got[is_exact], rounded[is_exact])
    np.testing.assert_allclose(got, rounded, rtol=1.2e-7, atol=2e-38)


@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize("name", ["sin", "cos"])
def test_sines_are_accurate_beside_their_zeros(name, isa, monkeypatch):
    use_isa(monkeypatch, isa)
    scalar, x = getattr(scalars, name.upper()), (np.arange(-700_000, 700_000) * np.pi / 2).astype(np.float32)
    (got,) = on_cpu(build(lambda b, x: b.apply(scalar, x), x)).run(x)
    np.testing.assert_allclose(got, scalar.evaluate(x.astype(np.float64)), rtol=3e-7)


@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize("name", ["exp", "expm1", "log", "log1p", "tanh", "sigmoid", "erf", "erfc", "sin", "cos"])
def test_polynomials_are_accurate_over_the_whole_range(name, isa, monkeypatch):
    use_isa(monkeypatch, isa)
    scalar = getattr(scalars, name.upper())
    sizes = np.concatenate([np.geomspace(1e-37, 3e38, 20_000), np.linspace(0, 12, 30_000), np.linspace(12, 105, 5000)])
    x = np.concatenate([sizes, -sizes]).astype(np.float32)
    (got,) = on_cpu(build(lambda b, x: b.apply(scalar, x), x)).run(x)
    with np.errstate(over="ignore"):
        want = scalar.evaluate(x.astype(np.float64)).astype(np.float32)
    without_fma = (name, isa) == ("erfc", "baseline")  # which cannot recover the rounding of x * x
    np.testing.assert_allclose(got, want, rtol=5e-6 if without_fma else 6e-7, atol=2e-38)
