import numpy as np

TOLERANCES = {"float16": 4e-3, "bfloat16": 3e-2, "float32": 2e-5, "float64": 1e-9}
TOLERANCES |= {"complex64": TOLERANCES["float32"], "complex128": TOLERANCES["float64"]}


def assert_close(got, want):
    assert (got.shape, got.dtype) == (want.shape, want.dtype)
    if want.dtype.name not in TOLERANCES:
        np.testing.assert_array_equal(got, want)
        return
    tolerance, wide = TOLERANCES[want.dtype.name], np.complex128 if want.dtype.kind == "c" else np.float64
    got, want = got.astype(wide), want.astype(wide)
    typical = np.median(np.abs(want[np.isfinite(want)])) if np.isfinite(want).any() else 0
    np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance * max(typical, 1))
