"""Writes the files in this folder with the real Keras 2 and 3, for the tests that run without them."""

import os
from pathlib import Path

import keras
import numpy as np
import tf_keras

os.chdir(Path(__file__).parent)
rng = np.random.default_rng(0)
feeds = {
    "image": rng.normal(size=(3, 5, 5, 2)).astype(np.float32),
    "words": np.int32([[1, 2, 0], [3, 0, 0], [2, 3, 1]]),
}
recorded = dict(feeds)

for name, api in (("keras2", tf_keras), ("keras3", keras)):
    layers = api.layers
    image, words = api.Input((5, 5, 2), name="image"), api.Input((None,), dtype="int32", name="words")
    stack = [api.Input((5, 5, 2)), layers.Conv2D(2, 3), layers.BatchNormalization(), layers.GlobalMaxPooling2D()]
    seen = api.Sequential(stack, name="eyes")(image)
    read = layers.GRU(2, recurrent_activation="hard_sigmoid", name="ears")(
        layers.Embedding(4, 2, mask_zero=True)(words)
    )
    shared = layers.Dense(2, "tanh", name="shared")
    both = layers.Concatenate(name="both")([shared(seen), shared(read)])
    model = api.Model([image, words], layers.Dense(3, "softmax", name="scores")(both))
    model.set_weights(
        [rng.uniform(0.1, 1, w.shape) * rng.choice([1, -1 if w.ndim > 1 else 1], w.shape) for w in model.get_weights()]
    )
    recorded[name] = model.predict(list(feeds.values()), verbose=0)
    model.save(f"{name}.keras")
    Path(f"{name}.json").write_text(model.to_json())
    model.save_weights(f"{name}.weights.h5")
    if api is tf_keras:
        model.save(f"{name}.h5")

np.savez("recorded.npz", **recorded)
