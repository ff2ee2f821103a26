import numpy as np

from support.op_draws.dice import DRAWS

TOLERANCES = {"float16": 4e-3, "bfloat16": 3e-2, "float32": 2e-5, "float64": 1e-9}
TOLERANCES |= {"complex64": TOLERANCES["float32"], "complex128": TOLERANCES["float64"]}
QUANTIZED = {op_type for op_type, draw in DRAWS.items() if draw.__module__.endswith(".quantized")}


def assert_close(got, want):
    assert (got.shape, got.dtype) == (want.shape, want.dtype)
    if want.dtype.name not in TOLERANCES:
        np.testing.assert_array_equal(got, want)
        return
    tolerance, wide = TOLERANCES[want.dtype.name], np.complex128 if want.dtype.kind == "c" else np.float64
    got, want = got.astype(wide), want.astype(wide)
    typical = np.median(np.abs(want[np.isfinite(want)])) if np.isfinite(want).any() else 0
    np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance * max(typical, 1))


def assert_same(got, want):
    np.testing.assert_array_equal(got, want, strict=True)


def assert_within_a_code(got, want):
    if want.dtype.kind == "f":
        assert_close(got, want)
    else:
        assert (got.shape, got.dtype) == (want.shape, want.dtype)
        assert np.abs(got.astype(int) - want).max(initial=0) <= 1


def comparison_for(op_type):
    """Quantised ops agree bit for bit, but for the one that sums floats."""
    if op_type == "QuantizedInstanceNorm":
        return assert_within_a_code
    return assert_same if op_type in QUANTIZED else assert_close
