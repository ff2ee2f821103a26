"""Races an Estimator's export of 500 boosted trees against TensorFlow 2.8.

    python benchmarks/boosted_trees.py FOLDER --peer-python PYTHON [--batches 1,64,1024]

The peer trains the model into FOLDER, unless it is there. The engines take turns, and each one's median is reported.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

_TREES, _DEPTH, _FEATURES, _TRAINING_ROWS = 500, 6, 20, 4000
_TURNS = 7
_SECONDS_A_TURN = 0.15


def _rows(count: int, seed: int) -> Any:
    return np.random.RandomState(seed).randn(count, _FEATURES).astype(np.float32)


def _median_seconds(run: Callable[[Any], Any], rows: Any) -> float:
    samples, end = [], time.perf_counter() + _SECONDS_A_TURN
    while (start := time.perf_counter()) < end:
        run(rows)
        samples.append(time.perf_counter() - start)
    return statistics.median(samples)


def _train(tf: Any, folder: Path) -> None:
    def receiver() -> Any:
        rows = tf.placeholder(tf.float32, [None, _FEATURES])
        return tf.estimator.export.ServingInputReceiver({"rows": rows}, {"rows": rows})

    x = _rows(_TRAINING_ROWS, 0)
    labels = (np.sin(2 * x).sum(1) + (x * np.roll(x, 1, 1)).sum(1) > 0).astype(np.int32)
    with tempfile.TemporaryDirectory(dir=folder.parent) as work:
        columns = [tf.feature_column.numeric_column("rows", [_FEATURES])]
        options = {"n_trees": _TREES, "max_depth": _DEPTH, "l2_regularization": 0.01, "train_in_memory": True}
        estimator = tf.estimator.BoostedTreesClassifier(columns, 1, work, **options)
        estimator.train(lambda: ({"rows": tf.constant(x)}, tf.constant(labels)))
        Path(estimator.export_saved_model(work, receiver).decode()).rename(folder)


def _be_the_peer(folder: Path) -> None:
    """For each batch size that it reads, it prints its time and its answers."""
    import tensorflow.compat.v1 as tf

    if not folder.exists():
        _train(tf, folder)
    session = tf.Session(graph=tf.Graph())
    signature = tf.saved_model.loader.load(session, ["serve"], str(folder)).signature_def["predict"]
    run = session.make_callable(signature.outputs["logits"].name, [signature.inputs["rows"].name])
    print("ready", flush=True)
    for line in sys.stdin:
        answers = run(rows := _rows(int(line), 1))
        print(_median_seconds(run, rows), *answers.ravel(), flush=True)


def _race(folder: Path, python: str, batches: list[int]) -> None:
    import graphkiln as gk

    command = [python, __file__, str(folder)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1) as peer:
        if peer.stdout is None or peer.stdout.readline() != "ready\n":
            sys.exit("TensorFlow could not make or load the model")
        model = gk.compile(folder, signature="predict", outputs=["logits"])
        for size in batches:
            rows, own, theirs = _rows(size, 1), [], []
            for _ in range(_TURNS):
                print(size, file=peer.stdin)
                seconds, *answers = map(float, peer.stdout.readline().split())
                np.testing.assert_allclose(model.run({"rows": rows})[0].ravel(), answers, rtol=1e-4, atol=1e-5)
                theirs.append(1e3 * seconds)
                own.append(1e3 * _median_seconds(model, rows))
            ours, other = statistics.median(own), statistics.median(theirs)
            print(f"batch {size:6}: {ours:8.3f} ms, TensorFlow {other:8.3f} ms, {other / ours:5.2f}x as fast")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument(
        "--peer-python", help="an interpreter with TensorFlow 2.8; without it, this process is the peer"
    )
    parser.add_argument("--batches", default="1,64,1024")
    options = parser.parse_args()
    if options.peer_python:
        _race(options.folder, options.peer_python, [int(size) for size in options.batches.split(",")])
    else:
        _be_the_peer(options.folder)


if __name__ == "__main__":
    main()
