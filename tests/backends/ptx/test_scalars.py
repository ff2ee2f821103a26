"""The scalar primitives on the GPU, whose elementary functions are all our own code."""

import ml_dtypes
import numpy as np
import pytest

from graphkiln.backends.ptx.kernels.approximations import ACTIVATIONS
from graphkiln.backends.reference import ReferenceExecutable
from graphkiln.dialects.prim import scalars
from graphkiln.ir.types import BF16, F16, F32, F64
from support.gpu import assert_agrees, on_gpu
from support.programs import build
from support.scalars import NUMERIC, SCALARS, arity, awkward


@pytest.mark.parametrize("dtype", NUMERIC, ids=str)
def test_every_scalar_at_awkward_values(driver, dtype):
    x, y = (np.ascontiguousarray(grid.ravel()) for grid in np.meshgrid(awkward(dtype), awkward(dtype)))
    usable = [scalar for scalar in SCALARS if arity(scalar, dtype)]
    function = build(lambda b, *xs: [b.apply(scalar, *xs[: arity(scalar, dtype)]) for scalar in usable], x, y)
    tolerance = {"f16": 2e-3, "bf16": 1e-2, "f32": 1e-6, "complex<f32>": 1e-5}.get(dtype.name, 1e-13)
    for scalar, got, want in zip(
        usable, on_gpu(function, driver).run(x, y), ReferenceExecutable(function, None).run(x, y)
    ):
        assert got.dtype == want.dtype
        if want.dtype.kind in "biu":
            np.testing.assert_array_equal(got, want, scalar.name)
        else:
            wide, atol = complex if want.dtype.kind == "c" else float, tolerance if dtype.kind == "c" else 0
            rtol = 0 if scalar.cost < 16 and dtype.kind == "f" else tolerance
            np.testing.assert_allclose(got.astype(wide), want.astype(wide), rtol, atol, err_msg=scalar.name)


@pytest.mark.parametrize("source", [dtype for dtype in NUMERIC if dtype.kind != "c"], ids=str)
def test_casts(driver, source):
    x = awkward(source)
    assert_agrees(driver, build(lambda b, x: [b.cast(x, dtype) for dtype in NUMERIC], x), [x])


def samples(seed, least=-30, most=3, signed=True):
    numbers = np.random.default_rng(seed)
    sizes = np.concatenate([10.0 ** numbers.uniform(least, most, 1000), numbers.uniform(0, min(10.0**most, 15), 1000)])
    return sizes * (numbers.choice([-1, 1], len(sizes)) if signed else 1)


DOMAINS = {
    **{name: [samples(0, most=2.84)] for name in ("exp", "expm1", "sinh", "cosh", "tanh")},
    **{name: [samples(1, most=300)] for name in ("sin", "cos", "tan", "atan", "asinh", "erf")},
    **{name: [samples(2, most=0)] for name in ("asin", "acos", "atanh")},
    "log": [samples(3, -300, 300, signed=False)],
    "log1p": [np.concatenate([samples(4, most=0), samples(4, most=300, signed=False)])],
    "acosh": [1 + samples(5, -15, 300, signed=False)],
    "erfc": [samples(6, most=1.41)],
    "atan2": [samples(7), samples(8)],
    "pow": [samples(9, -8, 8, signed=False), samples(10, most=1.5)],
    "rem": [samples(11, most=300), samples(12)],
}


@pytest.mark.parametrize("name", DOMAINS)
def test_f64_functions_are_within_8_units_in_the_last_place(driver, name):
    scalar, operands = getattr(scalars, name.upper()), DOMAINS[name]
    (got,) = on_gpu(build(lambda b, *xs: b.apply(scalar, *xs), *operands), driver).run(*operands)
    np.testing.assert_array_max_ulp(got, scalar.evaluate(*operands), 0 if name == "rem" else 8)


@pytest.mark.parametrize("dtype", [F16, BF16], ids=str)
@pytest.mark.parametrize("scalar", ACTIVATIONS, ids=lambda scalar: scalar.mnemonic)
def test_activations_of_every_16_bit_float_are_nearly_always_rounded_right(driver, scalar, dtype):
    x = np.arange(1 << 16, dtype=np.uint16).view(dtype.numpy)
    function = build(lambda b, x: b.apply(scalar, x), x)
    (got,), (want,) = on_gpu(function, driver).run(x), ReferenceExecutable(function, None).run(x)
    np.testing.assert_array_equal(np.isnan(got), np.isnan(want))
    apart = np.abs(got.view(np.int16).astype(int) - want.view(np.int16))[~np.isnan(want)]
    assert apart.max() <= 1 and apart.mean() < 1e-3


@pytest.mark.parametrize("dtype", [F16, BF16], ids=str)
def test_dividing_any_16_bit_float_by_a_constant_is_exact(driver, dtype):
    x = np.arange(1 << 16, dtype=np.uint16).view(dtype.numpy)
    for divisors in [
        (2**0.5, 6, -14, 255),
        (0, np.inf, 6e4, ml_dtypes.finfo(dtype.numpy).max),
        (-0.0,),
    ]:  # more in one function would become parameters
        assert_agrees(driver, build(lambda b, x, ds=divisors: [b.div(x, divisor) for divisor in ds], x), [x])


def test_activations_reach_their_limits_exactly(driver):
    x = np.concatenate([np.linspace(17.5, 100, 500), [np.inf]]).astype(np.float32)
    function = build(lambda b, x: [b.apply(s, x) for s in (scalars.TANH, scalars.SIGMOID, scalars.ERF)], x)
    np.testing.assert_array_equal(on_gpu(function, driver).run(x), 1)


def test_lgamma_keeps_its_precision_near_its_zeros(driver):
    x = np.concatenate(
        [samples(0, most=300, signed=False), -samples(1, most=3, signed=False), [1 + 2.0**-30, 2 - 2.0**-30]]
    )
    (got,) = on_gpu(build(lambda b, x: b.apply(scalars.LGAMMA, x), x), driver).run(x)
    np.testing.assert_allclose(got, scalars.LGAMMA.evaluate(x), 1e-14, 1e-14)
    np.testing.assert_allclose(got[-2:], np.array([-np.euler_gamma, np.euler_gamma - 1]) * 2.0**-30, 1e-8)


@pytest.mark.parametrize("dtype", [F32, F64], ids=str)
def test_exact_powers_are_exact(driver, dtype):
    x, y = (grid.ravel().astype(dtype.numpy) for grid in np.meshgrid(np.arange(-10, 11), np.arange(8)))
    (got,) = on_gpu(build(lambda b, x, y: b.apply(scalars.POW, x, y), x, y), driver).run(x, y)
    np.testing.assert_array_equal(got, x.astype(np.int64) ** y.astype(np.int64))


@pytest.mark.parametrize("dtype", [F32, F64], ids=str)
def test_denormals_are_flushed_as_on_the_cpu(driver, dtype):
    tiny = np.finfo(dtype.numpy).tiny
    x = np.array([tiny, -tiny, tiny / 4, -tiny / 4, 1], dtype.numpy)
    assert_agrees(
        driver, build(lambda b, x: [b.mul(x, 0.5), b.mul(x, 64), b.gt(x, 0), b.log(b.abs(x))], x), [x], tolerance=1e-6
    )
    assert_agrees(driver, build(lambda b, x: b.mul(b.slice_axis(x, 0, 0, 4), 0.5), x), [x])
