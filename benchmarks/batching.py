"""Throughput of concurrent single-row callers on a weight-bound model, with and without BatchFunction.

    python benchmarks/batching.py    # needs TensorFlow: pip install '.[oracle]'

Rounds are interleaved, and every answer is checked. Exits 1 if a target is missed.
"""

import argparse
import statistics
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

import graphkiln as gk

WIDTH, LAYERS = 2048, 4
OVER_UNBATCHED, OVER_TENSORFLOW, LONE_SLACK_MS = 4, 1.5, 1
Rows = NDArray[np.float32]
Call = Callable[[Rows], Rows]


def build(callers: int, timeout_micros: int) -> Any:
    """A graph with the outputs `plain` and `batched`, and `waited`, which batches next to no work."""
    rng = np.random.default_rng(0)
    weights = [rng.normal(0, (2 / WIDTH) ** 0.5, (WIDTH, WIDTH)).astype(np.float32) for _ in range(LAYERS)]

    def mlp(rows: Any) -> Any:
        for matrix in weights:
            rows = tf.nn.relu(tf.matmul(rows, matrix))
        return rows

    batched = tf.nondifferentiable_batch_function(1, callers, timeout_micros, autograph=False)
    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(tf.float32, [None, WIDTH], name="x")
        tf.identity(mlp(x), name="plain")
        tf.identity(batched(mlp)(x), name="batched")
        tf.identity(batched(lambda rows: -rows)(x), name="waited")
    return graph


def throughput(call: Call, rows: Rows, expected: Rows, seconds: float) -> float:
    """Requests a second, with one thread for each row."""
    counts, answers = [0] * len(rows), np.zeros_like(expected)
    barrier = threading.Barrier(len(rows) + 1)

    def send(caller: int) -> None:
        row = rows[caller : caller + 1]
        barrier.wait()
        while time.perf_counter() < until:
            answers[caller] = call(row)[0]
            counts[caller] += 1

    threads = [threading.Thread(target=send, args=(caller,)) for caller in range(len(rows))]
    for thread in threads:
        thread.start()
    until = (started := time.perf_counter()) + seconds
    barrier.wait()
    for thread in threads:
        thread.join()
    elapsed = time.perf_counter() - started
    np.testing.assert_allclose(answers, expected, rtol=1e-3, atol=1e-4)
    return sum(counts) / elapsed


def latencies_ms(call: Call, row: Rows) -> NDArray[np.float64]:
    marks = []
    for _ in range(301):
        marks.append(time.perf_counter())
        call(row)
    return 1e3 * np.diff(marks)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--callers", type=int, default=32)
    parser.add_argument("--timeout-micros", type=int, default=2000)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=1, help="for each engine in each round")
    options = parser.parse_args()
    graph = build(options.callers, options.timeout_micros)
    session = tf.compat.v1.Session(graph=graph)
    calls: dict[str, Call] = {
        "graphkiln, unbatched": gk.compile(graph, outputs=["plain"]),
        "graphkiln, BatchFunction": gk.compile(graph, outputs=["batched"]),
        "TensorFlow, unbatched": session.make_callable("plain:0", ["x:0"]),
        "TensorFlow, BatchFunction": session.make_callable("batched:0", ["x:0"]),
    }
    rows = np.random.default_rng(1).normal(size=(options.callers, WIDTH)).astype(np.float32)
    expected = calls["TensorFlow, unbatched"](rows)
    rates: dict[str, list[float]] = {name: [] for name in calls}
    for call in calls.values():
        call(rows)
    for _ in range(options.rounds):
        for name, call in calls.items():
            time.sleep(0.1)  # lets the last engine's spinning threads go to sleep
            rates[name].append(throughput(call, rows, expected, options.seconds))
    rate = {name: statistics.median(rounds) for name, rounds in rates.items()}
    for name in calls:
        print(f"{name:26}{rate[name]:8.0f} requests/s")
    gain = rate["graphkiln, BatchFunction"] / rate["graphkiln, unbatched"]
    lead = rate["graphkiln, BatchFunction"] / rate["TensorFlow, BatchFunction"]
    print(f"Batching gives {gain:.1f}x our unbatched rate (target {OVER_UNBATCHED}x)")
    print(f"           and {lead:.1f}x TensorFlow's BatchFunction (target {OVER_TENSORFLOW}x)")

    timeout_ms = options.timeout_micros / 1e3
    extra = latencies_ms(gk.compile(graph, outputs=["waited"]), rows[:1]) - timeout_ms
    median, tail = np.percentile(extra, [50, 99])
    print(f"A lone request waits the {timeout_ms:g} ms timeout plus {median:.2f} ms (99th percentile {tail:.2f} ms)")
    return int(gain < OVER_UNBATCHED or lead < OVER_TENSORFLOW or median > LONE_SLACK_MS)


if __name__ == "__main__":
    sys.exit(main())
