"""Compile a model once and check it at 50 shapes against the reference backend: many_shapes.py CASE_DIR

Every input must be `[batch, length]`, both unknown. It fails if any code is generated after the compilation.
"""

from __future__ import annotations

import argparse
import json
import sys
from pathlib import Path
from unittest import mock

import numpy as np

import graphkiln as gk
from graphkiln.runtime.native.toolchain import Machine

SHAPES = [(batch, length) for batch in (1, 2, 3, 5, 8) for length in (1, 2, 7, 16, 17, 31, 48, 64, 100, 129)]


def main(folder: Path) -> int:
    case, data = json.loads((folder / "case.json").read_text()), np.load(folder / "data.npz")
    options = {"inputs": case["inputs"], "outputs": case["outputs"]}
    model, reference = (gk.compile(folder / case["model"], target=t, **options) for t in ("cpu", "reference"))
    right, worst = 0, 0.0
    with mock.patch.object(Machine, "object_code", side_effect=AssertionError("code was generated again")):
        for shape in SHAPES:
            feeds = {name: np.resize(data[f"in_{i}"], shape) for i, name in enumerate(case["inputs"])}
            pairs = list(zip(model.run(feeds), reference.run(feeds), strict=True))
            right += all(a.shape == b.shape and np.allclose(a, b, case["rtol"], case["atol"]) for a, b in pairs)
            worst = max(worst, *(float(np.abs(a - b).max()) for a, b in pairs))
    print(f"{right} of {len(SHAPES)} shapes are right with one compilation; the largest difference is {worst:.2g}")
    return int(right != len(SHAPES))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    sys.exit(main(**vars(parser.parse_args())))
