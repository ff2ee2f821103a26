"""Measures models in float32 and in bfloat16, each in a fresh process.

    python benchmarks/mixed_precision.py FOLDER ...

A folder has `model.pb`, `case.json` and `data.npz`. The exit status is 1 if a bfloat16 model has a dot or a
convolution on wider operands.
"""

from __future__ import annotations

import argparse
import json
import multiprocessing
import os
import re
import resource
import sys
from pathlib import Path

import numpy as np

import graphkiln as gk


def measure(folder: Path, amp: str | None) -> tuple[float, float, list[str]]:
    """The peak memory in MiB, the relative error, and the operand types of each contraction."""
    case, data = json.loads((folder / "case.json").read_text()), np.load(folder / "data.npz")
    model = gk.compile(folder / case["model"], case["inputs"], case["outputs"], amp=amp)
    result = model.run({name: data[f"in_{i}"] for i, name in enumerate(case["inputs"])})[0]
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    error = float(np.linalg.norm(result - data["out_0"]) / np.linalg.norm(data["out_0"]))
    return peak, error, re.findall(r'"prim\.(?:dot|conv)".* : \((.*)\) ->', model.ir("prim")) if amp else []


def main(folders: list[Path]) -> int:
    os.environ["GRAPHKILN_CACHE_MIB"] = "0"
    status = 0
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for folder in folders:
            (wide, _, _), (peak, error, operands) = (pool.apply(measure, (folder, amp)) for amp in (None, "bfloat16"))
            narrow = sum(types.count("xbf16") == 2 for types in operands)
            print(
                f"{folder.name}: {wide:.0f} -> {peak:.0f} MiB, error {error:.2g}, {narrow} of {len(operands)} in bf16"
            )
            status |= narrow < len(operands)
    return status


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folders", nargs="+", type=Path)
    sys.exit(main(**vars(parser.parse_args())))
