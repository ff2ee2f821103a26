"""Small programs that each reach one family of kernels, for `graphkiln doctor` to compare with the reference."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

import graphkiln as gk
from graphkiln import ops
from graphkiln.backends.backend import GPU_TARGETS


class Probe(NamedTuple):
    body: Callable[..., Any]
    shapes: Sequence[tuple[int, ...]]
    dtype: Any = np.float32
    tolerance: float = 1e-5
    """On the greatest error, as a share of the greatest value."""
    calls: int = 1
    options: Mapping[str, Any] = MappingProxyType({})
    has_state: bool = False
    """Whether the body's first argument is a variable, of the first shape."""
    is_too_big_to_simulate: bool = False


def _dense(x: Any, w: Any) -> Any:
    return ops.nn.relu(ops.matmul(x, w))


def _fixed_product(x: Any) -> Any:
    """Mixed precision narrows only constant weights."""
    return ops.matmul(x, np.random.default_rng(1).normal(size=(96, 88)).astype(np.float32))


def _convolution(x: Any, w: Any) -> Any:
    return ops.nn.relu(ops.nn.conv2d(x, w, 1, "SAME"))


def _attention(q: Any, k: Any, v: Any) -> Any:
    return ops.matmul(ops.softmax(ops.matmul(q, k, transpose_b=True) * 0.125), v)


def _scatter(x: Any, keys: Any) -> Any:
    return ops.unsorted_segment_sum(x, ops.cast(keys * keys * 9, np.int32) % 13, 13)


def _halve_until_small(x: Any) -> Any:
    return ops.while_loop(lambda y: ops.reduce_max(ops.abs(y)) > 0.2, lambda y: [y * 0.5], [x])[0]


def _accumulate(total: Any, x: Any) -> Any:
    total.assign_add(x)
    return total * 2.0


def _running_sum(x: Any) -> Any:
    return ops.cumsum(x, axis=-1)


_RAGGED_PRODUCT = (70, 96), (96, 88)
"""Its last tiles are partial."""

PROBES = {
    "map": Probe(lambda x, y: ops.tanh(x) * y + x, [(37, 52), (52,)]),
    "reduce": Probe(lambda x: ops.reduce_sum(x, 0), [(19, 300)]),
    "rows": Probe(ops.softmax, [(9, 1000)]),
    "transpose": Probe(ops.transpose, [(68, 132)], tolerance=0),
    "gemm-f32": Probe(_dense, _RAGGED_PRODUCT),
    "gemm-tf32": Probe(_dense, _RAGGED_PRODUCT, tolerance=2e-3, options={"tf32": True}),
    "gemm-f16": Probe(_dense, _RAGGED_PRODUCT, np.float16, 2e-3),
    "gemm-bf16": Probe(_dense, _RAGGED_PRODUCT, ml_dtypes.bfloat16, 1.6e-2),
    "gemm-int8": Probe(_fixed_product, [(70, 96)], options={"amp": "int8"}),
    "gemm-large": Probe(_dense, [(2048, 128), (128, 2048)], np.float16, 2e-3),
    "gemm-largest": Probe(_dense, [(2048, 1024), (1024, 2048)], np.float16, 2e-3, is_too_big_to_simulate=True),
    "gemm-split": Probe(_dense, [(16, 4096), (4096, 32)], np.float16, 2e-3),
    "convolution": Probe(_convolution, [(2, 9, 9, 16), (3, 3, 16, 24)], np.float16, 2e-3),
    "attention": Probe(_attention, [(2, 80, 64)] * 3, np.float16, 4e-3),
    "scan": Probe(_running_sum, [(5, 300)]),
    "scan-long": Probe(_running_sum, [(70_000,)], tolerance=1e-4),
    "sort": Probe(ops.sort, [(5, 100)], tolerance=0),
    "sort-long": Probe(ops.sort, [(20_000,)], tolerance=0),
    "scatter": Probe(_scatter, [(60, 8), (60,)]),
    "loop": Probe(_halve_until_small, [(40,)], tolerance=0, calls=3),
    "variables": Probe(_accumulate, [(40,), (40,)], calls=3, has_state=True),
    "replay": Probe(lambda x, w: ops.softmax(_dense(_dense(x, w), w) / 32), [(8, 32), (32, 32)], calls=4),
}


def names() -> list[str]:
    return list(PROBES)


def _results(probe: Probe, target: str) -> tuple[np.ndarray, gk.ConcreteFunction]:
    """Of all its calls, each on other inputs."""
    numbers = np.random.default_rng(0)
    state = [gk.Variable(np.ones(probe.shapes[0], probe.dtype))] if probe.has_state else []
    shapes = probe.shapes[len(state) :]
    options = {"target": target, "tf32": False, **probe.options}
    function = gk.function(lambda *inputs: probe.body(*state, *inputs), **options)
    calls = [[numbers.normal(size=shape).astype(probe.dtype) for shape in shapes] for _ in range(probe.calls)]
    return np.array([function(*inputs) for inputs in calls], np.float64), function.get_concrete_function(*calls[0])


def check(name: str, target: str) -> tuple[bool, str]:
    """Whether the target agrees with the reference, and how well, with which of a GPU's kernels."""
    probe = PROBES[name]
    if probe.is_too_big_to_simulate and target == "ptx-sim":
        return True, "not checked: the simulator would take too long"
    (got, function), (want, _) = _results(probe, target), _results(probe, "reference")
    error = np.abs(got - want).max() / np.abs(want).max()
    is_right = bool(got.shape == want.shape and error <= probe.tolerance)
    kernels = re.findall(r"\.entry k[\d_]+(\w+)", function.ir("ptx")) if target in GPU_TARGETS else []
    limit = "" if is_right else f", over {probe.tolerance:g}"
    return is_right, f"error {error:.0e}{limit}  {' '.join(dict.fromkeys(kernels))}"
