"""Trains a small convolutional network on drawings that it makes up, and exports it as a SavedModel.

    python examples/train_and_export.py [FOLDER]

It needs no TensorFlow. If that is installed, it loads the export, and the predictions are compared.
"""

import importlib
import importlib.util
import itertools
import sys
import tempfile
from typing import Any

import numpy as np
from numpy.typing import NDArray

import graphkiln as gk
from graphkiln import ops

SIZE, CLASSES, BATCH = 16, 4, 64
WANTED_ACCURACY = 0.97


def make_drawings(count: int, rng: np.random.Generator) -> tuple[NDArray[np.float32], NDArray[np.int32]]:
    """Noisy rings, squares, crosses and triangles of random size and place, and which each is."""
    labels = rng.integers(CLASSES, size=count, dtype=np.int32)
    radius = rng.uniform(4.5, 6.5, (count, 1, 1))
    y, x = np.indices((SIZE, SIZE))[:, None] - (SIZE - 1) / 2 - rng.uniform(-1.5, 1.5, (2, count, 1, 1))
    outer, inner = np.maximum(abs(x), abs(y)), np.minimum(abs(x), abs(y))
    triangle = np.maximum(0.87 * abs(x) - 0.5 * y, y) - 0.6 * radius
    outlines = [np.hypot(x, y) - radius, outer - 0.85 * radius, np.maximum(inner, outer - radius), triangle]
    ink = np.exp(-2 * np.choose(labels[:, None, None], outlines) ** 2) + rng.normal(0, 0.1, x.shape)
    return ink[..., None].astype(np.float32), labels


class Network:
    """`m` is `graphkiln.ops`. The same code runs with `tensorflow` in its place, which the benchmark makes use of."""

    def __init__(self, m: Any, variable: Any, size: int = SIZE, channels: tuple[int, ...] = (1, 16, 32)) -> None:
        rng, self.m = np.random.default_rng(1), m
        features = (size >> (len(channels) - 1)) ** 2 * channels[-1]
        shapes = [*((3, 3, before, after) for before, after in itertools.pairwise(channels)), (features, CLASSES)]
        scaled = (rng.normal(0, np.sqrt(2 / np.prod(shape[:-1])), shape).astype(np.float32) for shape in shapes)
        self.weights = [variable(x) for w in scaled for x in (w, np.zeros(w.shape[-1], np.float32))]
        self.velocities = [variable(np.zeros(w.shape, np.float32)) for w in self.weights]

    def logits(self, x: Any) -> Any:
        m, (*convolutions, dense, bias) = self.m, self.weights
        for kernel, offset in zip(convolutions[::2], convolutions[1::2]):
            x = m.nn.max_pool2d(m.nn.relu(m.nn.bias_add(m.nn.conv2d(x, kernel, 1, "SAME"), offset)), 2, 2, "VALID")
        return m.matmul(m.reshape(x, [-1, dense.shape[0]]), dense) + bias

    def loss(self, drawings: Any, labels: Any) -> Any:
        return self.m.reduce_mean(self.m.nn.sparse_softmax_cross_entropy_with_logits(labels, self.logits(drawings)))

    def descend(self, gradients: list[Any]) -> None:
        """One step with momentum."""
        for weight, velocity, gradient in zip(self.weights, self.velocities, gradients):
            velocity.assign(0.9 * velocity - 0.02 * gradient)
            weight.assign_add(velocity)


def main(folder: str) -> float:
    network, rng = Network(ops, gk.Variable), np.random.default_rng(0)
    images, classes = gk.TensorSpec([None, SIZE, SIZE, 1]), gk.TensorSpec([None], np.int32)

    @gk.function(input_signature=[images])
    def predict(drawings: Any) -> dict[str, Any]:
        return {"probabilities": ops.nn.softmax(network.logits(drawings))}

    @gk.function(input_signature=[images, classes])
    def evaluate(drawings: Any, labels: Any) -> dict[str, Any]:
        is_right = ops.argmax(network.logits(drawings), 1, np.int32) == labels
        return {"accuracy": ops.reduce_mean(ops.cast(is_right, np.float32))}

    @gk.function(input_signature=[images, classes])
    def train(drawings: Any, labels: Any) -> dict[str, Any]:
        loss = network.loss(drawings, labels)
        network.descend(gk.gradients(loss, network.weights))
        return {"loss": loss}

    for step in range(1, 301):
        loss = train(*make_drawings(BATCH, rng))["loss"]
        if step % 50 == 0:
            print(f"step {step}: loss {loss:.4f}")
    drawings, labels = make_drawings(1000, rng)
    accuracy = float(evaluate(drawings, labels)["accuracy"])
    print(f"accuracy on new drawings: {accuracy:.1%} (wanted: {WANTED_ACCURACY:.0%})")

    gk.export_saved_model({"serving_default": predict, "eval": evaluate, "train": train}, folder)
    expected = predict(drawings)["probabilities"]
    print(f"largest difference after gk.compile: {np.abs(gk.compile(folder)(drawings) - expected).max():.1e}")
    if importlib.util.find_spec("tensorflow"):
        loaded = importlib.import_module("tensorflow").saved_model.load(folder)
        found = loaded.signatures["serving_default"](drawings=drawings)["probabilities"].numpy()
        print(f"largest difference in TensorFlow: {np.abs(found - expected).max():.1e}")
    return accuracy


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(main(sys.argv[1] if len(sys.argv) > 1 else scratch) < WANTED_ACCURACY)
