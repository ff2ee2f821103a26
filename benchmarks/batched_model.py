"""Does each caller of a batched model get the answer that it gets alone, and how much sooner?

    python benchmarks/batched_model.py CASE

CASE is a folder with case.json and data.npz. The requests are single rows of its inputs, cut to a few lengths where
the model leaves the second extent open.
"""

import argparse
import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import graphkiln as gk

CALLERS, REQUESTS = 32, 256


def main(folder: Path) -> None:
    case, data = json.loads((folder / "case.json").read_text()), np.load(folder / "data.npz")
    selection = folder / case["model"], case["inputs"], case["outputs"]
    alone, batched = gk.compile(*selection), gk.compile(*selection, batching=gk.Batching(32))
    if batched.why_unbatched:
        sys.exit(f"it is not batched: {batched.why_unbatched}")
    random, requests = np.random.default_rng(0), []
    for _ in range(REQUESTS):
        row, length, feeds = random.integers(len(data["in_0"])), random.choice([8, 16, 24]), {}
        for position, spec in enumerate(alone.inputs):
            x = data[f"in_{position}"][row : row + 1]
            feeds[spec.name] = random.permutation(x, axis=1)[:, :length] if spec.shape[1:2] == (None,) else x
        requests.append(feeds)
    answers = []
    with ThreadPoolExecutor(CALLERS) as pool:
        for name, model in (("alone", alone), ("batched", batched)):
            started = time.perf_counter()
            answers.append(list(pool.map(model.run, requests)))
            print(f"{name}: {REQUESTS / (time.perf_counter() - started):,.0f} requests a second")
    pairs = [pair for both in zip(*answers) for pair in zip(*both)]
    for expected, found in pairs:
        np.testing.assert_allclose(found, expected, case["rtol"], case["atol"], strict=True)
    same, largest = sum(np.array_equal(*pair) for pair in pairs), max(np.abs(a - b).max() for a, b in pairs)
    print(f"{same} of {len(pairs)} results are identical; the largest difference is {largest:.1e}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    main(**vars(parser.parse_args()))
