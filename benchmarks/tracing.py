"""Times a cached call of a tiny traced function, and training steps beside `tf.function` with and without XLA.

    python benchmarks/tracing.py    # needs TensorFlow beside graphkiln: pip install '.[oracle]'

The first network is that of examples/train_and_export.py. Engines take turns, and each one's best round counts.
Their losses must agree. The exit status is 1 if a call takes over 15 us or a step is slower than TensorFlow's.
"""

from __future__ import annotations

import argparse
import os
import runpy
import sys
import time
import timeit
from collections.abc import Callable
from pathlib import Path
from typing import Any

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import numpy as np
import tensorflow as tf

import graphkiln as gk

EXAMPLE = runpy.run_path(str(Path(__file__).parent.parent / "examples" / "train_and_export.py"))
MOST_MICROSECONDS = 15
NETWORKS = {"example": (64, 16, (1, 16, 32)), "32x32, 3 layers": (64, 32, (3, 32, 64, 128))}
ROUNDS, ROUND_SECONDS = 9, 0.15


def cached_calls() -> dict[str, float]:
    x, counter = np.ones(4, np.float32), gk.Variable(0.0)
    plain = gk.function(lambda x, y, scale=2.0: x * scale + y)
    declared = gk.function(lambda x: x + 1, input_signature=[gk.TensorSpec([None])])
    nested = gk.function(lambda batch: {"sum": batch["a"] + batch["b"]})
    counting = gk.function(lambda x: counter.assign_add(x[0]))
    calls = {
        "two arrays": lambda: plain(x, x),
        "keywords": lambda: plain(x, y=x, scale=3.0),
        "input_signature": lambda: declared(x),
        "dicts": lambda: nested({"a": x, "b": x}),
        "a variable": lambda: counting(x),
    }
    return {name: min(timeit.repeat(call, number=2000, repeat=15)) / 2000 * 1e6 for name, call in calls.items()}


def training_steps(batch: int, size: int, channels: tuple[int, ...]) -> dict[str, Callable[[], Any]]:
    rng = np.random.default_rng(0)
    images = rng.normal(0, 0.3, (batch, size, size, channels[0])).astype(np.float32)
    labels = rng.integers(EXAMPLE["CLASSES"], size=batch, dtype=np.int32)

    def ours(**options: Any) -> Callable[[], Any]:
        network = EXAMPLE["Network"](gk.ops, gk.Variable, size, channels)

        @gk.function(**options)
        def step(images: Any, labels: Any) -> Any:
            loss = network.loss(images, labels)
            network.descend(gk.gradients(loss, network.weights))
            return loss

        return lambda: step(images, labels)

    def theirs(**options: Any) -> Callable[[], Any]:
        network, tensors = (
            EXAMPLE["Network"](tf, tf.Variable, size, channels),
            (tf.constant(images), tf.constant(labels)),
        )

        @tf.function(**options)
        def step(images: Any, labels: Any) -> Any:
            with tf.GradientTape() as tape:
                loss = network.loss(images, labels)
            network.descend(tape.gradient(loss, network.weights))
            return loss

        return lambda: step(*tensors).numpy()

    any_batch = [gk.TensorSpec([None, *images.shape[1:]]), gk.TensorSpec([None], np.int32)]
    return {
        "graphkiln": ours(),
        "graphkiln, any batch": ours(input_signature=any_batch),
        "tf.function": theirs(),
        "tf.function, jit_compile": theirs(jit_compile=True),
    }


def race(steps: dict[str, Callable[[], Any]]) -> dict[str, float]:
    losses = [[step() for _ in range(3)] for step in steps.values()]
    np.testing.assert_allclose(losses, [losses[-1]] * len(losses), rtol=1e-3)
    best = dict.fromkeys(steps, float("inf"))
    for _ in range(ROUNDS):
        for name, step in steps.items():
            start, count = time.perf_counter(), 0
            while time.perf_counter() - start < ROUND_SECONDS:
                step()
                count += 1
            best[name] = min(best[name], (time.perf_counter() - start) / count * 1e3)
    return best


def main() -> bool:
    calls = cached_calls()
    for name, microseconds in calls.items():
        print(f"cached call, {name:<24} {microseconds:8.2f} us")
    is_met = max(calls.values()) < MOST_MICROSECONDS
    for network, shape in NETWORKS.items():
        times = race(training_steps(*shape))
        print(f"training step, {network}")
        for name, milliseconds in times.items():
            print(f"  {name:<35} {milliseconds:8.2f} ms {milliseconds / times['graphkiln']:6.2f}x")
        ours, theirs = ([t for name, t in times.items() if name.startswith(side)] for side in ("graphkiln", "tf"))
        is_met = is_met and max(ours) <= min(theirs)
    return is_met


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter).parse_args()
    sys.exit(not main())
