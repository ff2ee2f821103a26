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

CALLERS = 32


def main(folder: Path, count: int) -> None:
    case, data = json.loads((folder / "case.json").read_text()), np.load(folder / "data.npz")
    selection = folder / case["model"], case["inputs"], case["outputs"]
    alone, batched = (
        gk.compile(*selection, signature=case.get("signature"), batching=b) for b in (None, gk.Batching(32))
    )
    if batched.why_unbatched:
        sys.exit(f"it is not batched: {batched.why_unbatched}")
    random, requests = np.random.default_rng(0), []
    for _ in range(count):
        row, length, feeds = random.integers(len(data["in_0"])), random.choice([8, 16, 24]), {}
        for position, spec in enumerate(alone.inputs):
            x = data[f"in_{position}"][row : row + 1]
            feeds[spec.name] = random.permutation(x, axis=1)[:, :length] if spec.shape[1:2] == (None,) else x
        requests.append(feeds)
    answers = []
    with ThreadPoolExecutor(CALLERS) as pool:
        for name, model in (("alone", alone), ("batched", batched)):
            started, used = time.perf_counter(), time.process_time()
            answers.append(list(pool.map(model.run, requests)))
            rate, each = count / (time.perf_counter() - started), (time.process_time() - used) / count
            print(f"{name}: {rate:,.0f} requests a second, {each * 1e6:,.0f} µs of CPU time for each")
    pairs = [pair for both in zip(*answers) for pair in zip(*both)]
    largest = 0.0
    for expected, found in pairs:
        if expected.dtype == object:
            np.testing.assert_array_equal(found, expected, strict=True)
        else:
            np.testing.assert_allclose(found, expected, case["rtol"], case["atol"], strict=True)
            largest = max(largest, np.abs(found - expected).max())
    same = sum(np.array_equal(*pair) for pair in pairs)
    print(f"{same} of {len(pairs)} results are identical; the largest difference is {largest:.1e}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--count", type=int, default=256, help="how many requests to send")
    main(**vars(parser.parse_args()))
