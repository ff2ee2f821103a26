"""The time from the start of a process to `gk.load`'s first result, and the same model's answer in a C program.

python benchmarks/artifacts.py CASE_FOLDER    # one of models/make_models.py's
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from engines import Case

import graphkiln as gk

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from support.c_programs import run_in_c

MOST_SECONDS, RUNS = 0.5, 9
FIRST_RESULT = """
import time, numpy, graphkiln
graphkiln.load("model.kiln")(*numpy.load("inputs.npz").values())
print(time.time())
"""


def seconds_to_first_result(folder: Path) -> float:
    started = time.time()
    return float(subprocess.check_output([sys.executable, "-c", FIRST_RESULT], cwd=folder)) - started


def main(case_folder: str) -> int:
    case = Case(Path(case_folder))
    with tempfile.TemporaryDirectory() as name:
        folder, ports = Path(name), ["--input", ",".join(case.inputs), "--output", ",".join(case.outputs)]
        for file in ("model.kiln", "model.o"):
            command = [sys.executable, "-m", "graphkiln.tools", "compile", case.model, *ports, "-o", folder / file]
            subprocess.run(command, check=True)
        np.savez(folder / "inputs.npz", *case.arrays)
        os.sync()
        times = [seconds_to_first_result(folder) for _ in range(RUNS)]
        loaded = gk.load(folder / "model.kiln").run(case.feeds)
        (in_c,) = run_in_c(folder, [case.arrays], [result.dtype for result in loaded])
    is_right, is_same = case.accepts(loaded, "f32"), all(map(np.array_equal, in_c, loaded))
    print(f"first result: median {statistics.median(times):.3f} s, slowest {max(times):.3f} s")
    print(f"TensorFlow's answer: {is_right}; the C program's is the same to the bit: {is_same}")
    return int(not (is_right and is_same and statistics.median(times) <= MOST_SECONDS))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("case_folder")
    sys.exit(main(**vars(parser.parse_args())))
