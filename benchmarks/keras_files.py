"""Time Keras files against their frozen graphs, taking turns in one process: keras_files.py CASE_DIR...

`models/keras_applications.py` makes the cases. It fails if a result is not Keras's.
"""

from __future__ import annotations

import argparse
import json
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import graphkiln as gk


def timed(function: Callable[..., Any], *arguments: Any, **options: Any) -> tuple[float, Any]:
    start = time.perf_counter()
    result = function(*arguments, **options)
    return time.perf_counter() - start, result


def main(folders: list[Path], seconds: float) -> int:
    print(f"{'':26} {'error':>7} {'file ms':>8} {'graph ms':>8} {'ratio':>6} {'compile s':>10} {'graph s':>8}")
    ratios, status = [], 0
    for folder in folders:
        case, data = json.loads((folder / "case.json").read_text()), dict(np.load(folder / "data.npz"))
        compile_times, models = zip(*(timed(gk.compile, folder / f, cache=False) for f in (case["model"], "frozen.pb")))
        found, expected = models[0](data["in_0"]), data["out_0"]
        status |= not np.allclose(found, expected, case["rtol"], case["atol"])
        rounds, ends = [], time.monotonic() + seconds
        while len(rounds) < 10 or time.monotonic() < ends:
            rounds.append([timed(model, data["in_0"])[0] * 1000 for model in models])
        own, frozen = np.median(rounds, axis=0)
        ratios.append(statistics.median(a / b for a, b in rounds))
        error = np.linalg.norm(found - expected) / np.linalg.norm(expected)
        print(
            f"{folder.name:26} {error:7.0e} {own:8.2f} {frozen:8.2f} {ratios[-1]:6.3f} {compile_times[0]:10.1f} "
            f"{compile_times[1]:8.1f}",
            flush=True,
        )
    print(f"file / graph: geomean {statistics.geometric_mean(ratios):.3f}, at most {max(ratios):.3f}")
    return status


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--seconds", type=float, default=3, help="to time each pair for")
    sys.exit(main(**vars(parser.parse_args())))
