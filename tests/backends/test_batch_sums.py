"""The sums over a batch of images that training is made of."""

import numpy as np
import pytest

import graphkiln as gk


@pytest.mark.parametrize(("shape", "stride"), [((3, 40, 70, 35), 1), ((2, 33, 65, 40), 2), ((0, 9, 40, 8), 1)])
def test_a_depthwise_filter_gradient_is_exact_on_whole_numbers(shape, stride):
    rng, size = np.random.default_rng(0), [-(-extent // stride) for extent in shape[1:3]]
    x, dy = (rng.integers(-3, 4, s).astype(np.float32) for s in (shape, (shape[0], *size, shape[3])))

    @gk.function(input_signature=[gk.TensorSpec([None, *item.shape[1:]]) for item in (x, dy)])
    def gradient(x, dy):
        w = gk.ops.zeros([3, 3, shape[3], 1])
        return gk.gradients(gk.ops.nn.depthwise_conv2d(x, w, [1, stride, stride, 1], "SAME"), w, dy)[0]

    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)]), (3, 3), (1, 2))
    np.testing.assert_array_equal(
        gradient(x, dy)[..., 0], np.einsum("nhwcij,nhwc->ijc", windows[:, ::stride, ::stride], dy)
    )
    assert "prim.transpose" not in gradient.get_concrete_function().ir("loop")
