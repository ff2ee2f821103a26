"""Times a step of training in `gk.keras` beside Keras 3, with and without XLA, and beside Keras 2 (tf_keras).

    python benchmarks/keras_training.py [MODEL ...]    # needs the peers beside graphkiln: pip install '.[oracle]'

A step is timed as `train_on_batch` and inside `fit`. Keras 3 and graphkiln open one file, and their first losses must
agree; Keras 2 builds the same model. Engines take turns, and each one's best round counts. The exit status is 1 if a
step is slower than a peer's.
"""

from __future__ import annotations

import argparse
import os
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import keras
import numpy as np
import tf_keras

import graphkiln as gk

CLASSES, WORDS = 10, 5000
ENGINES = ("graphkiln", "Keras 3", "Keras 3, XLA", "Keras 2")


def mlp(k: Any, x: Any) -> Any:
    return k.layers.Dense(256, "relu")(k.layers.Dense(512, "relu")(x))


def cnn(k: Any, x: Any) -> Any:
    for filters in (32, 64, 128):
        x = k.layers.BatchNormalization()(k.layers.Conv2D(filters, 3, padding="same")(x))
        x = k.layers.MaxPooling2D()(k.layers.ReLU()(x))
    return k.layers.Flatten()(x)


def lstm(k: Any, x: Any) -> Any:
    return k.layers.LSTM(128)(k.layers.Embedding(WORDS, 64)(x))


def transformer(k: Any, x: Any) -> Any:
    x = k.layers.Embedding(WORDS, 128)(x)
    for _ in range(2):
        x = k.layers.LayerNormalization()(k.layers.Add()([x, k.layers.MultiHeadAttention(4, 32)(x, x)]))
        x = k.layers.LayerNormalization()(k.layers.Add()([x, k.layers.Dense(128)(k.layers.Dense(512, "gelu")(x))]))
    return k.layers.GlobalAveragePooling1D()(x)


def application(name: str, trainable: bool) -> Callable[[Any, Any], Any]:
    def features(k: Any, x: Any) -> Any:
        base = getattr(k.applications, name)(include_top=False, weights=None, input_shape=x.shape[1:], pooling="avg")
        base.trainable = trainable
        return base(x)

    return features


MODELS: dict[str, tuple[Callable[[Any, Any], Any], tuple[int, ...], str]] = {
    "mlp": (mlp, (32, 784), "float32"),
    "cnn": (cnn, (32, 32, 32, 3), "float32"),
    "lstm": (lstm, (32, 80), "int32"),
    "transformer": (transformer, (32, 64), "int32"),
    "mobilenet_v2_frozen": (application("MobileNetV2", False), (16, 128, 128, 3), "float32"),
    "mobilenet_v2": (application("MobileNetV2", True), (16, 128, 128, 3), "float32"),
    "resnet50_frozen": (application("ResNet50", False), (8, 128, 128, 3), "float32"),
    "resnet50": (application("ResNet50", True), (8, 128, 128, 3), "float32"),
}


def built(k: Any, name: str) -> Any:
    features, shape, dtype = MODELS[name]
    x = k.Input(shape[1:], dtype=dtype)
    return k.Model(x, k.layers.Dense(CLASSES, "softmax")(features(k, x)))


def entrants(name: str, engines: list[str]) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        built(keras, name).save(path := f"{folder}/model.keras")
        homes = {engine: gk.keras if engine == "graphkiln" else keras for engine in engines}
        models = {e: built(tf_keras, name) if e == "Keras 2" else homes[e].models.load_model(path) for e in engines}
    for engine, model in models.items():
        options = {"jit_compile": True} if "XLA" in engine else {}
        model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"], **options)
    return models


def in_fit(model: Any, x: Any, y: Any, steps: int, clock: Callable[[], float]) -> float:
    """From the end of the first step to that of the last, which leaves out what `fit` does once."""
    ends: list[float] = []
    home = next(k for k in (gk.keras, keras, tf_keras) if isinstance(model, k.Model))
    events = {"on_train_batch_end": lambda self, batch, logs=None: ends.append(clock())}
    noting = type("Noting", (home.callbacks.Callback,), events)()
    model.fit(np.concatenate([x] * (steps + 1)), np.tile(y, steps + 1), len(x), verbose=0, callbacks=[noting])
    return (ends[-1] - ends[0]) / steps


def on_batch(model: Any, x: Any, y: Any, steps: int, clock: Callable[[], float]) -> float:
    start = clock()
    for _ in range(steps):
        model.train_on_batch(x, y)
    return (clock() - start) / steps


def race(name: str, options: argparse.Namespace) -> bool:
    (_, shape, dtype), rng = MODELS[name], np.random.default_rng(0)
    x = (rng.integers(WORDS, size=shape) if dtype == "int32" else rng.normal(size=shape)).astype(dtype)
    y, clock = rng.integers(CLASSES, size=shape[0]), time.process_time if options.cpu_time else time.perf_counter
    models, firsts, losses, steps = entrants(name, options.engines), {}, {}, {}
    for engine, model in models.items():
        start = clock()
        losses[engine], firsts[engine] = float(model.train_on_batch(x, y)[0]), clock() - start
        steps[engine] = min(max(int(options.seconds / on_batch(model, x, y, 1, clock)), 2), 200)
    same = [loss for engine, loss in losses.items() if engine != "Keras 2"]
    np.testing.assert_allclose(same, same[0], rtol=1e-3)
    best = {engine: np.full(2, np.inf) for engine in models}
    for _ in range(options.rounds):
        for engine, model in models.items():
            best[engine] = np.minimum(
                best[engine], [way(model, x, y, steps[engine], clock) for way in (on_batch, in_fit)]
            )
    print(f"{name:<22} {'train_on_batch':>19} {'in fit':>20} {'first step':>11}")
    ours = best[options.engines[0]]
    for engine, times in best.items():
        figures = " ".join(f"{t * 1e3:9.2f} ms {t / own:6.2f}x" for t, own in zip(times, ours))
        print(f"  {engine:<19} {figures} {firsts[engine]:9.1f} s", flush=True)
    return all((times >= ours).all() for times in best.values())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="*", metavar="MODEL", help=", ".join(MODELS))
    parser.add_argument("--engines", nargs="+", choices=ENGINES, default=ENGINES, help="the first is ranked")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.4, help="of a round")
    parser.add_argument("--cpu-time", action="store_true", help="of all threads, for a machine that is not idle")
    arguments = parser.parse_args()
    if unknown := set(arguments.models) - MODELS.keys():
        parser.error(f"there is no model '{min(unknown)}'")
    wins = [race(name, arguments) for name in arguments.models or MODELS]
    sys.exit(not all(wins))
