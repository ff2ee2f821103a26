"""The time from the start of a process to `gk.load`'s first result, and its peak memory, beside ONNX Runtime's.

python benchmarks/artifacts.py CASE_FOLDER ... [--peer-python PYTHON]    # folders of models/make_models.py's

It also checks that the loaded model imports no llvmlite and gives the right answer, as a C program does to the bit.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
from engines import Case, converted_path

import graphkiln as gk

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from support.c_programs import run_in_c

GRAPHKILN = """
import graphkiln
graphkiln.load("model.kiln").run(feeds)
assert "llvmlite" not in sys.modules
"""
ONNX_RUNTIME = """
import onnxruntime
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = len(os.sched_getaffinity(0))
onnxruntime.InferenceSession({path!r}, options).run(None, feeds)
"""
PROCESS = """
import os, sys, time, numpy
feeds = dict(zip({inputs!r}, numpy.load("inputs.npz").values()))
{engine}
print(time.time(), open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""


class Start(NamedTuple):
    seconds: float
    mib: float

    def __str__(self) -> str:
        return f"{self.seconds:.3f} s, {self.mib:.0f} MiB"


def start(python: str, script: str, folder: Path) -> Start:
    started, quiet = time.time(), os.environ | {"ORT_DISABLE_TELEMETRY": "1"}
    ended, kib = map(float, subprocess.check_output([python, "-c", script], cwd=folder, env=quiet).split())
    return Start(ended - started, kib / 1024)


def measure(case: Case, folder: Path, peer_python: str, runs: int) -> bool:
    ports = ["--input", ",".join(case.inputs), "--output", ",".join(case.outputs)]
    for file in ("model.kiln", "model.o"):
        command = [sys.executable, "-m", "graphkiln.tools", "compile", case.model, *ports, "-o", folder / file]
        subprocess.run(command, check=True)
    if not (onnx := converted_path(case.folder, "onnx")).exists():
        subprocess.run([peer_python, Path(__file__).with_name("to_onnx.py"), case.folder, onnx], check=True)
    np.savez(folder / "inputs.npz", *case.arrays)
    os.sync()
    engines = [(sys.executable, GRAPHKILN), (peer_python, ONNX_RUNTIME.format(path=str(onnx)))]
    scripts = [(python, PROCESS.format(inputs=case.inputs, engine=engine)) for python, engine in engines]
    rounds = [[start(*script, folder) for script in scripts] for _ in range(runs)]
    ours, theirs = (Start(*map(statistics.median, zip(*starts))) for starts in zip(*rounds))
    loaded = gk.load(folder / "model.kiln").run(case.feeds)
    (in_c,) = run_in_c(folder, [case.arrays], [result.dtype for result in loaded])
    is_right, is_same = case.accepts(loaded), all(map(np.array_equal, in_c, loaded))
    print(f"{case.folder.name}: gk.load {ours}; ONNX Runtime {theirs}")
    print(f"  TensorFlow's answer: {is_right}; the C program's is the same to the bit: {is_same}", flush=True)
    return is_right and is_same and ours.seconds <= theirs.seconds and ours.mib <= theirs.mib


def main(case_folders: list[Path], peer_python: str, runs: int) -> int:
    failures = 0
    for case_folder in case_folders:
        with tempfile.TemporaryDirectory() as folder:
            failures += not measure(Case(case_folder), Path(folder), peer_python, runs)
    return int(failures > 0)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("case_folders", nargs="+", type=Path)
    parser.add_argument("--peer-python", default=sys.executable, help="one that has ONNX Runtime and tf2onnx")
    parser.add_argument("--runs", type=int, default=9, help="of each engine, in turns; the median counts")
    sys.exit(main(**vars(parser.parse_args())))
