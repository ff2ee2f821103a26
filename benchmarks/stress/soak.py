"""A million calls from 8 threads, then 500 compile-and-drop cycles. Exits 1 on a wrong answer or if memory grows.

python benchmarks/stress/soak.py    # Linux only
"""

import argparse
import gc
import os
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import graphkiln as gk

sys.path.insert(0, str(Path(__file__).parents[2] / "tests"))

from support.graph_builder import Graph

CALLS, THREADS, CYCLES, STAGES = 1_000_000, 8, 500, 5
MOST_GROWTH_MIB = 3
"""After the first stage, in which allocators and caches settle."""


def resident_mib() -> float:
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20


def lookup(number: int) -> tuple[gk.Model, np.ndarray]:
    """A model of its own shapes and weights, and what it gives for each id. Small integers make that exact."""
    numbers, g = np.random.default_rng(number), Graph()
    table, weights = (numbers.integers(-4, 5, shape) for shape in ((50, 16 + number), (16 + number, 64)))
    rows = g.op("GatherV2", g.const(table), g.placeholder("ids", [None], np.int32), g.const(0, np.int32))
    g.op("Relu", g.op("MatMul", rows, g.const(weights)))
    return gk.compile(g.proto), np.maximum(table @ weights, 0).astype(np.float32)


def call_many_times(model: gk.Model, answers: np.ndarray, count: int, seed: int) -> None:
    """With results that are copied and results that are lent, kernels that are shared, and calls that fail."""
    numbers = np.random.default_rng(seed)
    batches = [numbers.integers(0, 50, size, np.int32) for size in [1, 2, 7, 30] * 8 + [300]]
    wanted = [answers[ids].tobytes() for ids in batches]
    for call in range(count):
        if model(batches[call % len(batches)]).tobytes() != wanted[call % len(batches)]:
            sys.exit("a wrong answer")
        if call % 100 == 0:
            try:
                model([50])
            except gk.errors.InvalidArgumentError:
                continue
            sys.exit("a bad id was not refused")


def is_flat(what: str, stage: Callable[[int], object]) -> bool:
    marks = []
    for number in range(STAGES):
        stage(number)
        marks.append(resident_mib())
    print(f"{what}: {', '.join(f'{mark:.1f}' for mark in marks)} MiB resident after each fifth", flush=True)
    return marks[-1] - marks[0] <= MOST_GROWTH_MIB


def main() -> int:
    model, answers = lookup(0)

    def calls(stage: int) -> None:
        with ThreadPoolExecutor(THREADS) as pool:
            share = CALLS // THREADS // STAGES
            list(pool.map(lambda thread: call_many_times(model, answers, share, stage + thread), range(THREADS)))

    def cycles(stage: int) -> None:
        for number in range(stage, CYCLES, STAGES):
            call_many_times(*lookup(number), 40, number)

    return int(not all([is_flat(f"{CALLS:,} calls", calls), is_flat(f"{CYCLES} compilations", cycles)]))


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter).parse_args()
    sys.exit(main())
