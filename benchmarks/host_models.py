"""Races models whose inputs are strings against TensorFlow, at several batch sizes.

    python benchmarks/host_models.py CASE_FOLDER ... [--batches 1,256] [--repeat-text 20]

A case folder has a SavedModel, `case.json` and `data.npz`; its recorded inputs are cycled to fill a batch.
Run it where TensorFlow is installed. The engines take turns, and each one's median is reported.
"""

import argparse
import json
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import graphkiln as gk

_TURNS = 7
_SECONDS_A_TURN = 0.15


def _tensorflow(folder: Path, case: dict[str, Any]) -> Callable[[Any], list[Any]]:
    """A session's prepared callable with Grappler on, which is the quickest way to call it from Python."""
    import tensorflow as tf

    session = tf.compat.v1.Session(graph=tf.Graph())
    meta = tf.compat.v1.saved_model.loader.load(session, case["tags"], str(folder / case["model"]))
    signature = meta.signature_def[case["signature"]]
    fetches = [signature.outputs[key].name for key in case["outputs"]]
    run: Callable[[Any], list[Any]] = session.make_callable(fetches, [signature.inputs[case["inputs"][0]].name])
    return run


def _milliseconds(engines: list[Callable[[Any], Any]], batch: Any) -> list[float]:
    samples: list[list[float]] = [[] for _ in engines]
    for _ in range(_TURNS):
        for engine, own in zip(engines, samples):
            end = time.perf_counter() + _SECONDS_A_TURN
            while (start := time.perf_counter()) < end:
                engine(batch)
                own.append(time.perf_counter() - start)
    return [1e3 * statistics.median(own) for own in samples]


def _race(folder: Path, batches: list[int], repeat_text: int) -> None:
    case, recorded = json.loads((folder / "case.json").read_text()), np.load(folder / "data.npz")["in_0"].tolist()
    if not any(op.startswith("ParseExample") for op in case["ops"]):
        recorded = [text * repeat_text for text in recorded]
    model = gk.compile(folder / case["model"], **{key: case[key] for key in ("inputs", "outputs", "signature", "tags")})
    engines = [lambda batch: model.run({case["inputs"][0]: batch}), _tensorflow(folder, case)]
    for size in batches:
        batch = np.resize(np.array(recorded, object), size)
        for ours, theirs in zip(*(engine(batch) for engine in engines), strict=True):
            if theirs.dtype.kind == "f":
                np.testing.assert_allclose(ours, theirs, rtol=case["rtol"], atol=case["atol"])
            else:
                np.testing.assert_array_equal(ours, theirs)
        own, peer = _milliseconds(engines, batch)
        print(f"{folder.name:24} batch {size:4}: {own:8.3f} ms, TensorFlow {peer:8.3f} ms, {peer / own:5.2f}x as fast")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="+", type=Path)
    parser.add_argument("--batches", default="1,256")
    parser.add_argument("--repeat-text", type=int, default=1, help="makes each input that is plain text longer")
    options = parser.parse_args()
    for folder in options.cases:
        _race(folder, [int(size) for size in options.batches.split(",")], options.repeat_text)


if __name__ == "__main__":
    main()
