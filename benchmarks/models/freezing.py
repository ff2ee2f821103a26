"""Freezes a TensorFlow function into a case: a folder with the graph, its inputs and TensorFlow's results."""

from __future__ import annotations

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ |= {"TF_ENABLE_ONEDNN_OPTS": "0", "HF_HUB_DISABLE_TELEMETRY": "1"}

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

Layer: TypeAlias = Callable[..., Any]
Model: TypeAlias = tuple[Layer, list[NDArray[Any]]]
"""A function of tensors, and the inputs to run it on."""


def normal(rng: np.random.Generator, *shape: int, scale: float = 1.0) -> NDArray[np.float32]:
    return (rng.standard_normal(shape) * scale).astype(np.float32)


def write_case(folder: Path, forward: Layer, arrays: list[NDArray[Any]], *, static: bool = True, **facts: str) -> None:
    specs = [tf.TensorSpec(a.shape if static else [None] * a.ndim, a.dtype, f"in_{i}") for i, a in enumerate(arrays)]
    concrete = tf.function(lambda *xs: forward(*xs), autograph=False).get_concrete_function(*specs)
    frozen = convert_variables_to_constants_v2(concrete, lower_control_flow=False)
    outputs = [t.numpy() for t in tf.nest.flatten(frozen(*map(tf.constant, arrays)))]
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "model.pb").write_bytes(frozen.graph.as_graph_def().SerializeToString())
    named = {f"in_{i}": a for i, a in enumerate(arrays)} | {f"out_{i}": a for i, a in enumerate(outputs)}
    np.savez(folder / "data.npz", **named)
    case = {
        "model": "model.pb",
        "inputs": [t.name for t in frozen.inputs],
        "outputs": [t.name for t in frozen.outputs],
        "rtol": 1e-3,
        "atol": 1e-4 * max(float(np.abs(o).max()) for o in outputs),
    }
    (folder / "case.json").write_text(json.dumps(case | facts, indent=1))
    print(folder.name, [o.shape for o in outputs], flush=True)
