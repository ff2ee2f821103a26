"""Dilated convolutions, as TensorFlow's Python writes them, keep its answers without their two copies."""

import numpy as np
import pytest

import graphkiln as gk

pytestmark = pytest.mark.oracle


def layers(tf, padding):
    def filters(*shape):
        return np.random.default_rng(0).integers(-3, 4, shape).astype(np.float32)

    def convolve(x, shape, rates):
        return tf.nn.with_space_to_batch(
            x, rates, padding, lambda x, _, padding: tf.nn.convolution(x, filters(*shape), padding=padding), shape
        )

    return {
        "1-D": ((2, 29, 3), lambda x: convolve(x, (2, 3, 4), [5])),
        "2-D": ((2, 13, 11, 3), lambda x: tf.nn.atrous_conv2d(x, filters(3, 2, 3, 4), 3, padding)),
        "3-D": ((1, 7, 8, 9, 2), lambda x: convolve(x, (2, 3, 1, 2, 4), [3, 2, 1])),
        "separable": (
            (2, 13, 11, 3),
            lambda x: tf.nn.separable_conv2d(
                x, filters(3, 3, 3, 2), filters(1, 1, 6, 4), [1] * 4, padding, dilations=[2, 4]
            ),
        ),
    }


@pytest.mark.parametrize("is_known", [True, False])
@pytest.mark.parametrize("padding", ["SAME", "VALID"])
@pytest.mark.parametrize("name", ["1-D", "2-D", "3-D", "separable"])
def test_a_dilated_convolution(name, padding, is_known):
    tf = pytest.importorskip("tensorflow")
    shape, layer = layers(tf, padding)[name]
    spec = tf.TensorSpec(shape if is_known else (*[None] * (len(shape) - 1), shape[-1]), name="x")
    function = tf.function(layer, autograph=False).get_concrete_function(spec)
    graph = function.graph.as_graph_def()
    assert "SpaceToBatchND" in {node.op for node in graph.node}
    model = gk.compile(graph, inputs=["x"], outputs=[function.outputs[0].name])
    assert "prim.transpose" not in model.ir("prim")
    for extra in range(1 if is_known else 3):
        x = np.random.default_rng(extra).integers(-3, 4, (*(n + extra for n in shape[:-1]), shape[-1]))
        np.testing.assert_array_equal(model.run({"x": np.float32(x)})[0], function(np.float32(x)))
