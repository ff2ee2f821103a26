"""Show the memory that one call of attention takes at several lengths, each in a process of its own, on Linux.

The figure is the rise of the peak over what the compiled model and its inputs took. Exits 1 if it grows more than
half as fast again as the length, as it does when the scores of all pairs of positions are stored.
"""

from __future__ import annotations

import argparse
import multiprocessing
import sys
from pathlib import Path
from typing import Any

import numpy as np

import graphkiln as gk

HEADS, FEATURES = 6, 64
SLACK = 1.5


def status_mib(field: str) -> float:
    return int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0]) / 1024


def attention(queries: Any, keys: Any, values: Any) -> Any:
    scores = gk.ops.matmul(queries, keys, transpose_b=True) * FEATURES**-0.5
    return gk.ops.matmul(gk.ops.softmax(scores), values)


def measure(length: int) -> tuple[float, float]:
    """The call's own memory, and the peak of the process during it."""
    queries, keys, values = np.random.default_rng(0).standard_normal((3, 1, HEADS, length, FEATURES), np.float32)
    traced = gk.function(attention).get_concrete_function(queries, keys, values)
    model = gk.compile(traced.graph, cache=False)
    Path("/proc/self/clear_refs").write_text("5")  # forgets the compiler's peak
    before = status_mib("VmRSS")
    result = model(queries, keys, values)
    peak = status_mib("VmHWM")
    weights = np.exp(keys[0, -1] @ queries[0, -1, -1] * FEATURES**-0.5)
    np.testing.assert_allclose(result[0, -1, -1], weights @ values[0, -1] / weights.sum(), atol=1e-5)
    return peak - before, peak


def main(lengths: list[int]) -> int:
    used = {}
    for length in sorted(lengths):
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            used[length], peak = pool.apply(measure, [length])
        print(f"{length:7,} positions: {used[length]:7.1f} MiB for the call, {peak:5.0f} MiB at the peak", flush=True)
    short, long = min(used), max(used)
    growth = used[long] / used[short]
    print(f"{long / short:.1f} times the length takes {growth:.1f} times the memory")
    return int(growth > SLACK * long / short)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("lengths", nargs="*", type=int, default=[1000, 2000, 4000])
    sys.exit(main(parser.parse_args().lengths))
