"""The fused ops that Grappler makes only for a GPU or for oneDNN, against their definitions."""

import math

import numpy as np
import pytest

import graphkiln as gk
from support.graph_builder import Graph

X = np.random.default_rng(0).normal(size=(2, 3, 3, 4)).astype(np.float32)
V = np.float32([0.5, 1, 2, 3])
BIASED = X * V + V
ACTIVATIONS = {
    "GeluApproximate": BIASED / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (BIASED + 0.044715 * BIASED**3))),
    "GeluExact": BIASED / 2 * (1 + np.vectorize(math.erf)(BIASED / math.sqrt(2))),
    "_FusedHardSwish": BIASED * np.clip(BIASED + 3, 0, 6) / 6,
    "_MklFusedMish": BIASED * np.tanh(np.log1p(np.exp(BIASED))),
    "_MklSwish": BIASED / (1 + np.exp(-BIASED)),
}


def assert_gives(build, expected):
    g = Graph()
    y = build(g, g.placeholder("x", X.shape), g.const(V))
    found = gk.compile(g.proto, outputs=[y.name], target="reference")(X)
    np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_an_activation_after_a_depthwise_convolution(name):
    def build(g, x, v):
        attrs = {"strides": (1,) * 4, "padding": "SAME", "fused_ops": ("BiasAdd", name)}
        return g.op("_FusedDepthwiseConv2dNative", x, g.const(V.reshape(1, 1, 4, 1)), [v], **attrs)

    assert_gives(build, ACTIVATIONS[name])


def test_a_batch_norm_with_a_side_input():
    def build(g, x, v):
        return g.op("_FusedBatchNormEx", x, v, v, v, v, [x], activation_mode="Relu", is_training=False)[0]

    assert_gives(build, np.maximum((X - V) / np.sqrt(V + 1e-4) * V + V + X, 0))


def test_a_layer_norm():
    normal = (X - X.mean(-1, keepdims=True)) / np.sqrt(X.var(-1, keepdims=True) + 1e-3)
    assert_gives(lambda g, x, v: g.op("_MklLayerNorm", x, v, v), normal * V + V)


def test_a_scaled_and_masked_batch_of_products():
    def build(g, x, v):
        return g.op(
            "_MklFusedBatchMatMulV2", x, x, [g.const(0.5), g.const(V[:3])], adj_y=True, fused_ops=("Mul", "Add")
        )

    assert_gives(build, X @ X.swapaxes(-1, -2) / 2 + V[:3])
