"""The rewrites of what follows a convolution keep its values."""

import numpy as np
import pytest

import graphkiln as gk
from graphkiln.dialects.prim.idioms import first_extreme
from graphkiln.ir.types import I32
from support.programs import ISAS, assert_agrees, build, type_of, use_isa

MISH = """func.func @main(%x: tensor<?xf32>) -> tensor<?xf32> {
  %0 = "tf.Softplus"(%x) : (tensor<?xf32>) -> tensor<?xf32>
  %1 = "tf.Tanh"(%0) : (tensor<?xf32>) -> tensor<?xf32>
  return %1 : tensor<?xf32>
}"""


def test_mish_is_right_to_a_few_bits_everywhere():
    x = np.float32([*np.arange(-80, 100, 1 / 64), 1e30, -1e30, np.inf, -np.inf, np.nan])
    model = gk.compile(MISH)
    assert "prim.tanh" not in model.ir("prim") and "prim.tanh" in gk.compile(MISH, numerics="strict").ir("prim")
    with np.errstate(invalid="ignore"):
        np.testing.assert_allclose(model(x), np.tanh(np.logaddexp(x.astype(np.float64), 0)), rtol=1e-6)
    assert (model(x[x > 13]) == 1).all()


@pytest.mark.parametrize(("seed", "width", "classes"), [(0, 2561, 21), (1, 70, 2), (2, 64, 48)])
def test_a_class_for_each_upsampled_pixel(seed, width, classes, monkeypatch):
    use_isa(monkeypatch, ISAS[seed])
    rng = np.random.default_rng(seed)
    scores = rng.choice(np.float32([0, 1, 2, 3, np.nan]), (2, 3, width, classes))
    rows = rng.integers(0, 3, 13, np.int32)

    def body(b, scores, rows):
        return first_extreme(b, b.gather(scores, rows, 1), 3, "max_number", I32)

    executable = assert_agrees(build(body, type_of(scores, [0]), rows), [scores, rows], [scores[:0], rows])
    assert "prim.transpose" in executable.text("loop")
