"""Builds, runs and drops 1,000 graphs with callbacks. Exits 1 if a callback stays alive or memory keeps growing.

python benchmarks/stress/dropped_graphs.py [TARGET]    # Linux only
"""

import argparse
import gc
import os
import sys
import threading
import weakref
from pathlib import Path
from typing import Any

import numpy as np

import graphkiln as gk

sys.path.insert(0, str(Path(__file__).parents[2] / "tests"))

from support.graph_builder import Graph

GRAPHS, WARM_UP = 1000, 200
MOST_GROWTH_KIB = 1
"""For each graph after the warm-up, in which allocators and caches settle."""


def resident_mib() -> float:
    for thread in threading.enumerate():  # batch threads end by themselves once they are idle
        if thread is not threading.current_thread():
            thread.join()
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20


def build_and_run(number: int, target: str) -> weakref.ref[Any]:
    """Takes turns at models and sessions, and at plain and batched callbacks. No two graphs are the same."""
    held = np.full(100_000, number, np.float32)

    def add(x: Any) -> Any:
        return x + held[0]

    def body(f: Graph, rows: Any) -> Any:
        return f.op("Mul", f.py_func(add, [rows], [np.float32]), f.const(number))

    g = Graph()
    x = g.placeholder("x", [None])
    y = g.batch_function(body, [x]) if number % 4 < 2 else body(g, x)
    if number % 2:
        result = gk.compile(g.proto, outputs=[y], py_funcs=g.py_funcs, target=target)([1])
    else:
        result = gk.Session(g.proto, py_funcs=g.py_funcs, target=target).run(y, {x: [1]})
    np.testing.assert_array_equal(result, [(1 + number) * number])
    return weakref.ref(add)


def main(target: str) -> int:
    callbacks, marks = [], {}
    for number in range(1, GRAPHS + 1):
        callbacks.append(build_and_run(number, target))
        if number % WARM_UP == 0:
            marks[number] = resident_mib()
            print(f"{number:5} graphs: {marks[number]:.1f} MiB resident", flush=True)
    alive = sum(reference() is not None for reference in callbacks)
    growth = 1024 * (marks[GRAPHS] - marks[WARM_UP]) / (GRAPHS - WARM_UP)
    print(f"{alive} callbacks are still referenced; memory grew by {growth:.1f} KiB a graph")
    return int(alive > 0 or growth > MOST_GROWTH_KIB)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("target", nargs="?", default="cpu")
    sys.exit(main(**vars(parser.parse_args())))
