"""Builds each family of graph at 1x and 10x, and reports how its costs grow. Exits 1 if one grows over 15 times.

    python benchmarks/scaling.py [FAMILY ...]    # Linux only

Each size runs in a process of its own, on one core, with the cache off. Times are the processor's.
"""

from __future__ import annotations

import argparse
import multiprocessing
import os
import re
import sys
import time
import timeit
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scaling_families import FAMILIES

import graphkiln as gk
from graphkiln._formats.system import return_freed_pages

SCALE, MOST_GROWTH = 10, 15
ROUNDS = 20
"""Of 50 ms of calls each. The fastest counts."""
LEAST_MIB = 2
"""Smaller amounts are lost in what the allocators already hold, and count as this."""


class Costs(NamedTuple):
    compile_seconds: float
    """From the trace to machine code."""
    run_ms: float
    memory_mib: float
    """The peak of compiling and running, above a process that holds the trace and has compiled a small graph."""


def resident_mib(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())[0]) / 1024


def measure(name: str, size: int) -> Costs:
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    sys.setrecursionlimit(10_000)  # for tracing nested functions
    gk.function(lambda x: gk.ops.tanh(x @ x))(np.eye(8, dtype=np.float32))
    function, arrays = FAMILIES[name][0](size)
    specs = [gk.TensorSpec([None, *x.shape[1:]] if x.ndim else [], x.dtype) for x in arrays]
    traced = gk.function(function).get_concrete_function(*specs)
    return_freed_pages()
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = resident_mib("VmRSS")
    timer = timeit.Timer(lambda: traced(*arrays), "gc.enable()", time.process_time)
    first, second = timer.timeit(1), timer.timeit(1)
    memory = resident_mib("VmHWM") - before
    calls = int(0.05 / max(second, 1e-5)) + 1
    return Costs(first - second, 1000 * min(timer.repeat(ROUNDS, calls)) / calls, max(memory, LEAST_MIB))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("families", nargs="*", metavar="FAMILY", help=", ".join(FAMILIES))
    names = parser.parse_args().families or list(FAMILIES)
    if unknown := [name for name in names if name not in FAMILIES]:
        parser.error(f"no family is named {' or '.join(unknown)}")
    os.environ["GRAPHKILN_CACHE_MIB"] = "0"
    print(f"{'family':22}{'size':>7}", *(f"{title:>25}" for title in ("compile, s", "run, ms", "memory, MiB")))
    missed = []
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        for name in names:
            size = FAMILIES[name][1]
            pairs = list(zip(*pool.map(measure, [name, name], [size, SCALE * size])))
            print(f"{name:22}{size:7}", *(f"{a:9.2f}{b:9.2f}{b / a:6.1f}x" for a, b in pairs), flush=True)
            missed += [f"{name} ({cost})" for cost, (a, b) in zip(Costs._fields, pairs) if b > MOST_GROWTH * a]
    print(f"over {MOST_GROWTH}x: {', '.join(missed)}" if missed else f"nothing grew over {MOST_GROWTH}x")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
