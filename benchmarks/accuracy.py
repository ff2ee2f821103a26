"""Compare mixed precision with float32 on inputs that it was not calibrated on: accuracy.py FOLDER ... --amp auto,int8

The folders are those of models/trained_models.py. It prints a Markdown row for each model and mode. Each is compiled
with an empty cache, and timed in rounds that take turns. Exits 1 if a float32 model disagrees with TensorFlow.
"""

from __future__ import annotations

import argparse
import functools
import os
import statistics
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from engines import AMP_MODES, Case, amp_of, seconds_a_call

import graphkiln as gk

ROUND_SECONDS = 0.3

Outputs: TypeAlias = Sequence[Any]


def changed_class(found: Outputs, expected: Outputs) -> float:
    """The share of rows whose top class differs. A row with a NaN has none."""
    return float(np.mean((found[0].argmax(-1) != expected[0].argmax(-1)) | np.isnan(found[0]).any(-1)))


def cosine_distance(found: Outputs, expected: Outputs) -> float:
    a, b = (np.asarray(outputs[0], np.float64) for outputs in (found, expected))
    return float(1 - np.mean((a * b).sum(-1) / (np.linalg.norm(a, axis=-1) * np.linalg.norm(b, axis=-1))))


def kept_classes(errors: list[float]) -> str:
    return f"top class kept on {errors.count(0)} of {len(errors)} ({errors.count(0) / len(errors):.1%})"


def cosines(errors: list[float]) -> str:
    return f"cosine at least {1 - np.max(errors):.5f}, mean {1 - np.mean(errors):.5f}, on {len(errors)}"


class Task(NamedTuple):
    metric: Callable[[Outputs, Outputs], float]
    summary: Callable[[list[float]], str]


TASKS = {"classification": Task(changed_class, kept_classes), "embedding": Task(cosine_distance, cosines)}


def compile_timed(case: Case, amp: gk.Amp | None) -> tuple[gk.Model, float]:
    """The seconds end at the first result, since code may be generated only then."""
    started = time.perf_counter()
    model = gk.compile(case.model, case.inputs, case.outputs, amp=amp)
    model.run(case.feeds)
    return model, time.perf_counter() - started


def rows(case: Case, options: argparse.Namespace) -> Iterator[list[str]]:
    task = TASKS[case.task]
    guard = {"samples": case.samples()}
    guard |= {} if options.tolerance is None else {"tolerance": options.tolerance}
    guard |= {"metric": task.metric} if options.task_metric else {}
    amps = {"float32": None} | {mode: amp_of(mode, **guard) for mode in options.amp}
    models, seconds = zip(*(compile_timed(case, amp) for amp in amps.values()))
    if not case.accepts(models[0].run(case.feeds)):
        sys.exit(f"{case.folder}: the float32 model disagrees with TensorFlow's recorded result")
    calls = [functools.partial(model.run, case.feeds) for model in models]
    rounds = [[seconds_a_call(call, ROUND_SECONDS) for call in calls] for _ in range(options.rounds)]
    times = [statistics.median(column) for column in zip(*rounds)]
    held_out = case.stacked_feeds("held_out.npz")[: options.limit]
    expected = [models[0].run(feeds) for feeds in held_out]
    for mode, model, compile_s, call_s in zip(amps, models, seconds, times):
        agreement = ""
        if amps[mode]:
            agreement = task.summary([task.metric(model.run(feeds), want) for feeds, want in zip(held_out, expected)])
        yield [
            case.folder.name,
            mode,
            f"{compile_s:.1f}",
            f"{1e3 * call_s:.3g}",
            f"{times[0] / call_s:.2f}x",
            agreement,
        ]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--amp", default="auto", help=f"some of {','.join(AMP_MODES)}; default %(default)s")
    parser.add_argument("--tolerance", type=float, help="default: that of gk.Amp")
    parser.add_argument(
        "--task-metric", action="store_true", help="hold changed top classes, or 1 - cosine, to the tolerance"
    )
    parser.add_argument("--limit", type=int, help="use only this many of the held-out inputs")
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    options.amp = options.amp.split(",")
    if strangers := [mode for mode in options.amp if mode not in AMP_MODES]:
        parser.error(f"there is no mode {', '.join(strangers)}; choose from {', '.join(AMP_MODES)}")
    if bare := [str(folder) for folder in options.folders if not (folder / "held_out.npz").exists()]:
        parser.error(f"no held_out.npz in {', '.join(bare)}; models/trained_models.py writes it")
    if options.rounds < 1 or (options.limit is not None and options.limit < 1):
        parser.error("--rounds and --limit must be at least 1")
    return options


def main() -> None:
    options = parse_options()
    os.environ["GRAPHKILN_CACHE_MIB"] = "0"
    print("| Model | Mode | Compile, s | ms a call | Speed-up | Against float32 |\n|---|---|---|---|---|---|")
    for folder in options.folders:
        for row in rows(Case(folder), options):
            print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
