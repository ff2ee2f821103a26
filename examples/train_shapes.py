"""Trains the example model, a small convolutional network that names the figure in a 16 x 16 drawing.

    python examples/train_shapes.py    # needs TensorFlow: pip install '.[oracle]'

It writes `shapes.keras`, the same as a frozen graph `shapes.pb`, four new `drawings.npy`, and TensorFlow's
`probabilities.npy` for them.
"""

from pathlib import Path

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

HERE = Path(__file__).parent
FIGURES = ["ring", "square", "cross", "triangle"]
SIZE = 16


def draw(figure: str, rng: np.random.Generator) -> NDArray[np.float32]:
    """An outline of random size, place and tilt, with noise."""
    radius, angle = rng.uniform(4.5, 6.5), rng.uniform(-0.25, 0.25)
    down, across = np.indices((SIZE, SIZE)) - (SIZE - 1) / 2 - rng.uniform(-1.5, 1.5, (2, 1, 1))
    x, y = across * np.cos(angle) + down * np.sin(angle), down * np.cos(angle) - across * np.sin(angle)
    distance = {
        "ring": np.hypot(x, y) - radius,
        "square": np.maximum(abs(x), abs(y)) - 0.85 * radius,
        "cross": np.maximum(np.minimum(abs(x), abs(y)), np.maximum(abs(x), abs(y)) - radius),
        "triangle": np.maximum(0.87 * abs(x) - 0.5 * y, y) - 0.6 * radius,
    }[figure]
    ink = np.exp(-2 * distance**2) + rng.normal(0, 0.1, (SIZE, SIZE))
    return ink[..., None].astype(np.float32)


def main() -> None:
    tf.keras.utils.set_random_seed(0)
    rng = np.random.default_rng(0)
    labels = rng.integers(len(FIGURES), size=6000)
    drawings = np.stack([draw(FIGURES[label], rng) for label in labels])
    layers = tf.keras.layers
    network = tf.keras.Sequential(
        [
            layers.Input((SIZE, SIZE, 1), name="drawings"),
            layers.Conv2D(8, 3, activation="relu"),
            layers.MaxPool2D(),
            layers.Conv2D(16, 3, strides=2, activation="relu"),
            layers.Flatten(),
            layers.Dense(len(FIGURES), activation="softmax", name="probabilities"),
        ]
    )
    network.compile(tf.keras.optimizers.Adam(0.005), "sparse_categorical_crossentropy", metrics=["accuracy"])
    network.fit(drawings, labels, batch_size=64, epochs=5, validation_split=0.2, verbose=2)
    tf.keras.Model(network.inputs[0], network.outputs[0], name="shapes").save(HERE / "shapes.keras")  # no optimizer

    traced = tf.function(lambda drawings: tf.identity(network(drawings), name="probabilities"), autograph=False)
    concrete = traced.get_concrete_function(tf.TensorSpec([None, SIZE, SIZE, 1], name="drawings"))
    frozen = convert_variables_to_constants_v2(concrete).graph.as_graph_def()
    graph = tf.compat.v1.graph_util.extract_sub_graph(frozen, ["probabilities"])
    graph.ClearField("debug_info")
    (HERE / "shapes.pb").write_bytes(graph.SerializeToString(deterministic=True))
    samples = np.stack([draw(figure, rng) for figure in FIGURES])
    np.save(HERE / "drawings.npy", samples)
    np.save(HERE / "probabilities.npy", concrete(tf.constant(samples)).numpy())


if __name__ == "__main__":
    main()
