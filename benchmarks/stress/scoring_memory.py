"""Scores one million and ten million records with `graphkiln run --records`, and compares the peaks of memory.

python benchmarks/stress/scoring_memory.py [--format tfrecord|csv|jsonl] [--millions 1,10]

The model has four features, a hidden layer and one output; for TFRecord it parses the examples itself. The records
come through a pipe and the rows leave through another, where they are counted. It fails if the peak grows by 2%.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import IO

import numpy as np

from graphkiln._formats.record_streams import framed
from graphkiln._formats.schema import message_class

sys.path.insert(0, str(Path(__file__).parents[2] / "tests"))
from support.graph_builder import Graph, shape_attr

FEATURES = ("age", "income", "visits", "tenure")
BLOCK_RECORDS = 10_000
MOST_GROWTH = 1.02


def write_model(path: Path, *, parses: bool) -> None:
    g, rng = Graph(), np.random.default_rng(0)
    if parses:
        none, keys = g.const([], object), g.const([name.encode() for name in FEATURES], object)
        unused = dict.fromkeys(("sparse_types", "ragged_value_types", "ragged_split_types"), ())
        operands = g.placeholder("examples", [None], object), none, none, keys, none, [g.const([]) for _ in FEATURES]
        columns = g.op("ParseExampleV2", *operands, num_sparse=0, dense_shapes=(shape_attr([]),) * 4, **unused)
    else:
        columns = [g.placeholder(name, [None]) for name in FEATURES]
    hidden = g.op("Relu", g.op("MatMul", g.op("Pack", columns, axis=1), g.const(rng.normal(size=(4, 32)))))
    g.op("Sigmoid", g.op("MatMul", hidden, g.const(rng.normal(size=(32, 1)) / 8)), name="score")
    path.write_bytes(g.proto.SerializeToString())


def encoded(kind: str, row: list[float]) -> bytes:
    if kind == "tfrecord":
        features = {name: {"float_list": {"value": [value]}} for name, value in zip(FEATURES, row)}
        return framed(message_class("Example")(features={"feature": features}).SerializeToString())
    return (",".join(map(str, row)) if kind == "csv" else json.dumps(dict(zip(FEATURES, row)))).encode() + b"\n"


def supply(stream: IO[bytes], kind: str, count: int) -> None:
    rows = np.random.default_rng(1).normal(size=(BLOCK_RECORDS, len(FEATURES))).round(4).tolist()
    block = b"".join(encoded(kind, row) for row in rows)
    with stream:
        stream.write(",".join(FEATURES).encode() + b"\n" if kind == "csv" else b"")
        for _ in range(count // BLOCK_RECORDS):
            stream.write(block)


def peak_mib(model: Path, kind: str, count: int) -> float:
    command = [sys.executable, "-m", "graphkiln.tools", "run", str(model), "--records", "-"]
    started, uncached = time.perf_counter(), os.environ | {"GRAPHKILN_CACHE_MIB": "0"}
    child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=uncached)
    threading.Thread(target=supply, args=(child.stdin, kind, count)).start()
    output = child.stdout
    assert output is not None
    rows = sum(block.count(b"\n") for block in iter(lambda: output.read(1 << 20), b""))
    _, status, usage = os.wait4(child.pid, 0)
    if status or rows != count:
        sys.exit(f"expected {count:,} rows, got {rows:,}")
    seconds, peak = time.perf_counter() - started, usage.ru_maxrss / 1024
    cpu = usage.ru_utime + usage.ru_stime
    print(f"{kind}: {count:,} records in {seconds:.1f} s ({cpu:.1f} s of CPU), peak {peak:.1f} MiB")
    return peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--format", choices=["tfrecord", "csv", "jsonl"], default="tfrecord")
    parser.add_argument("--millions", default="1,10")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        write_model(model := Path(folder) / "model.pb", parses=arguments.format == "tfrecord")
        peaks = [peak_mib(model, arguments.format, round(float(n) * 1e6)) for n in arguments.millions.split(",")]
    print(f"the last peak is {peaks[-1] / peaks[0]:.3f} times the first")
    sys.exit(peaks[-1] > peaks[0] * MOST_GROWTH)


if __name__ == "__main__":
    main()
