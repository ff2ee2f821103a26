"""Save a model of each `keras.applications` family, with random weights: keras_applications.py FOLDER [NAME ...]

Each becomes a case, `keras3_NAME` with a .keras file or `keras2_NAME` with an .h5 file, with Keras's logits for one
image. Its `frozen.pb` is the same model as TensorFlow freezes it.
"""

from __future__ import annotations

import json
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np

FAMILIES = [
    "ConvNeXtTiny",
    "DenseNet121",
    "EfficientNetB0",
    "EfficientNetV2B0",
    "InceptionResNetV2",
    "InceptionV3",
    "MobileNet",
    "MobileNetV2",
    "MobileNetV3Small",
    "NASNetMobile",
    "ResNet50",
    "ResNet50V2",
    "VGG16",
    "VGG19",
    "Xception",
]
NAMES = [f"keras3_{name}" for name in FAMILIES] + [
    f"keras2_{name}" for name in (*FAMILIES, "RegNetX002", "RegNetY002", "ResNetRS50")
]


def randomise(model: Any, images: np.ndarray, rng: np.random.Generator) -> None:
    """As initialised, a deep model gives zeros for any image. So its norms take their statistics from `images`."""
    for weight in model.trainable_weights:
        if len(weight.shape) == 1:
            values = rng.normal(0, 0.1, weight.shape)
            weight.assign(values + 0.5 * bool(weight.numpy().any()))
    for layer in model._flatten_layers():
        if hasattr(layer, "moving_mean"):
            layer.momentum = 0.0
    model(images, training=True)


def make(folder: Path) -> None:
    import tensorflow as tf
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    generation, name = folder.name.split("_")
    keras = __import__("keras" if generation == "keras3" else "tf_keras")
    keras.utils.set_random_seed(0)
    model, rng = getattr(keras.applications, name)(weights=None, classifier_activation=None), np.random.default_rng(0)
    shape = [extent or 224 for extent in model.input_shape[1:]]
    images = rng.uniform(0, 255, (4, *shape)).astype(np.float32)
    randomise(model, images, rng)
    logits = model(images[:1], training=False).numpy()
    folder.mkdir(parents=True, exist_ok=True)
    model.save(folder / (file := "model.keras" if generation == "keras3" else "model.h5"))
    np.savez(folder / "data.npz", in_0=images[:1], out_0=logits)
    ends = {"inputs": [model.layers[0].name], "outputs": [model.layers[-1].name]}
    (folder / "case.json").write_text(
        json.dumps({"model": file, **ends, "rtol": 1e-3, "atol": 1e-3 * float(logits.std())})
    )
    function = tf.function(lambda x: model(x, training=False)).get_concrete_function(tf.TensorSpec(model.input_shape))
    (folder / "frozen.pb").write_bytes(
        convert_variables_to_constants_v2(function).graph.as_graph_def().SerializeToString()
    )


if __name__ == "__main__":
    home, *names = sys.argv[1:] or sys.exit(__doc__)
    if len(names) == 1:
        make(Path(home, names[0]))
    else:  # a process each, since Keras gives no memory back
        sys.exit(max(subprocess.call([sys.executable, __file__, home, name]) for name in names or NAMES))
