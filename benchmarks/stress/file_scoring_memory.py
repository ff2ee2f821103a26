"""Scores a small and a ten times larger folder of images, or Parquet file, and compares the peaks of memory.

python benchmarks/stress/file_scoring_memory.py images|parquet [--per-folder 1000]

The images are hard links to JPEG files of 96 x 96, resized for a tiny classifier; the rows have four features and an
id, in groups of a million. The results go to a Parquet file, whose rows are counted. It fails if the peak grows by 5%.
"""

from __future__ import annotations

import argparse
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

COUNTS = {"images": (10_000, 100_000), "parquet": (1_000_000, 10_000_000)}
FLAGS = {"images": ["--resize", "--preprocess", "tf", "--top", "3"], "parquet": ["--keep", "id"]}
GROUP_ROWS = 1_000_000
LINKS_TO_A_FILE = 1000
MOST_GROWTH = 1.05


def write_images(folder: Path, count: int, per_folder: int) -> None:
    import numpy as np
    from PIL import Image
    from scoring_memory import Graph

    g, rng = Graph(), np.random.default_rng(0)
    rows = g.op("Reshape", g.placeholder("image", [None, 32, 32, 3]), g.const([-1, 3072], np.int32))
    g.op("Softmax", g.op("MatMul", rows, g.const(rng.normal(size=(3072, 10)) / 50)))
    (folder / "model.pb").write_bytes(g.proto.SerializeToString())
    for number in range(count):
        path = folder / "records" / str(number // per_folder) / f"IMG_{number:06}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        if number % LINKS_TO_A_FILE == 0:
            Image.fromarray(rng.integers(0, 256, (96, 96, 3), np.uint8)).save(original := path)
        else:
            path.hardlink_to(original)


def write_parquet(folder: Path, count: int, _: int) -> None:
    import numpy as np
    import pyarrow as pa
    import pyarrow.parquet as pq
    from scoring_memory import FEATURES, write_model

    write_model(folder / "model.pb", parses=False)
    rng, schema = np.random.default_rng(0), pa.schema({"id": pa.int64(), **dict.fromkeys(FEATURES, pa.float64())})
    with pq.ParquetWriter(folder / "records", schema) as file:
        for start in range(0, count, GROUP_ROWS):
            ids, features = np.arange(start, start + GROUP_ROWS), rng.normal(size=(len(FEATURES), GROUP_ROWS))
            file.write_table(pa.table([ids, *features], schema=schema))


def rows_in(path: Path) -> int:
    import pyarrow.parquet as pq

    return int(pq.read_metadata(path).num_rows)


def peak_mib(kind: str, count: int, per_folder: int) -> float:
    """A child's peak starts from its parent's, so all that is large happens in a worker."""
    with tempfile.TemporaryDirectory() as name, multiprocessing.Pool(1) as worker:
        worker.apply(write_images if kind == "images" else write_parquet, (Path(name), count, per_folder))
        flags = ["model.pb", "--records", "records", *FLAGS[kind], "-o", "out.parquet"]
        started, uncached = time.perf_counter(), os.environ | {"GRAPHKILN_CACHE_MIB": "0"}
        child = subprocess.Popen([sys.executable, "-m", "graphkiln.tools", "run", *flags], cwd=name, env=uncached)
        _, status, usage = os.wait4(child.pid, 0)
        seconds, peak = time.perf_counter() - started, usage.ru_maxrss / 1024
        if status or worker.apply(rows_in, (Path(name, "out.parquet"),)) != count:
            sys.exit(f"expected {count:,} rows")
    cpu = usage.ru_utime + usage.ru_stime
    print(f"{kind}: {count:,} records in {seconds:.1f} s ({cpu:.1f} s of CPU), peak {peak:.1f} MiB")
    return peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("kind", choices=COUNTS)
    parser.add_argument("--per-folder", type=int, default=1000, help="the images in each subfolder")
    arguments = parser.parse_args()
    small, large = (peak_mib(arguments.kind, count, arguments.per_folder) for count in COUNTS[arguments.kind])
    print(f"the last peak is {large / small:.3f} times the first")
    sys.exit(large > small * MOST_GROWTH)


if __name__ == "__main__":
    main()
