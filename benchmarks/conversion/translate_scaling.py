"""Times the converter and the parser on a chain of nodes, at several sizes.

    python benchmarks/conversion/translate_scaling.py [NODES ...]

Each figure is a whole command in a fresh process. The exit status is 1 if a target is missed: at 20,000 nodes,
5 s to translate and 10 s to parse, and at the largest size at most 1.5 times as long a node as at the smallest.
"""

from __future__ import annotations

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from graphkiln._formats.schema import message_class
from graphkiln.frontend.tensorflow.attributes import write_attributes
from graphkiln.ir.attributes import PartialShape
from graphkiln.ir.types import F32

SECONDS_FOR_20000_NODES = {"translate": 5, "translate -p tf-standard-pipeline": 5, "opt": 10}
MOST_GROWTH = 1.5


def chain(count: int) -> bytes:
    """Layers of Const, MatMul, AddV2 and Relu, each taking from the one before."""
    graph = message_class("GraphDef")()
    graph.versions.producer = 1000

    def add(name: str, op: str, *inputs: str, **attrs: object) -> str:
        write_attributes(graph.node.add(name=name, op=op, input=inputs).attr, attrs)
        return name

    x, rng = add("x", "Placeholder", dtype=F32, shape=PartialShape((8, 2))), np.random.default_rng(0)
    for layer in range(count // 4):
        weights = add(f"layer{layer}/w", "Const", dtype=F32, value=rng.random((2, 2), np.float32))
        product = add(f"layer{layer}/matmul", "MatMul", x, weights, T=F32)
        x = add(f"layer{layer}/relu", "Relu", add(f"layer{layer}/add", "AddV2", product, x, T=F32), T=F32)
    return bytes(graph.SerializeToString())


def seconds(*arguments: object) -> float:
    started = time.perf_counter()
    subprocess.run([sys.executable, "-m", "graphkiln.tools", *map(str, arguments)], check=True)
    return time.perf_counter() - started


def main(sizes: list[int]) -> int:
    per_node: dict[str, list[float]] = {command: [] for command in SECONDS_FOR_20000_NODES}
    with tempfile.TemporaryDirectory() as scratch:
        model, text = Path(scratch, "chain.pb"), Path(scratch, "chain.mlir")
        for size in sizes:
            model.write_bytes(chain(size))
            for command, times in per_node.items():
                taken = seconds(*command.split(), text if command == "opt" else model, "-o", text)
                times.append(taken / size)
                print(f"{size:>9,} nodes  {taken:6.2f} s  {1e6 * times[-1]:5.0f} us a node  {command}", flush=True)
    missed = [
        command
        for command, times in per_node.items()
        if 20_000 * times[0] > SECONDS_FOR_20000_NODES[command] or times[-1] > MOST_GROWTH * times[0]
    ]
    print(f"missed: {', '.join(missed)}" if missed else "all targets met")
    return 1 if missed else 0


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("nodes", nargs="*", type=int, default=[20_000, 200_000])
    sys.exit(main(sorted(parser.parse_args().nodes)))
