"""`graphkiln bench`: times a model's compilation and its calls."""

from __future__ import annotations

import json
import time
from collections.abc import Callable
from typing import Any

import click
import numpy as np

import graphkiln
from graphkiln._build import compile_profiled
from graphkiln.ir.location import Location
from graphkiln.ir.types import TensorType, dtype_of, format_shape
from graphkiln.runtime.arrays import as_feed
from graphkiln.tools.compiling import compile_model, given_inputs, input_option, read_feeds
from graphkiln.tools.diagnostics import printable
from graphkiln.tools.model_options import compile_options

_FEWEST_CALLS = 5
_MOST_KERNELS_SHOWN = 20
_SHARE_FOR_WARMING_UP = 0.1


@click.command("bench")
@click.argument("model")
@input_option
@click.option("--seconds", type=click.FloatRange(0), default=2.0, show_default=True, help="How long to time calls.")
@click.option("--json", "as_json", is_flag=True, help="Print the figures as JSON.")
@click.option("--profile", is_flag=True, help="Also show which kernels take the time.")
@compile_options
def command(
    model: str, inputs: tuple[str, ...], seconds: float, as_json: bool, profile: bool, options: dict[str, Any]
) -> None:
    """Time MODEL. With no --input, every input gets random values, with 1 for each unknown size."""
    given = given_inputs(inputs)
    started = time.perf_counter()
    if profile:
        compiled, kernel_cycles = compile_model(compile_profiled, model, list(given) or None, options)
    else:
        compiled, kernel_cycles = compile_model(graphkiln.compile, model, list(given) or None, options), list
    compile_seconds = time.perf_counter() - started
    values = read_feeds(compiled, given or {spec.name or "": "random" for spec in compiled.inputs})
    feeds = {  # converted now, so that the calls do not time it
        name: as_feed(value, TensorType(None, dtype_of(spec.dtype)), name)
        for spec, (name, value) in zip(compiled.inputs, values.items())
    }
    (first,) = _time_calls(lambda: compiled.run(feeds), 0, 1)
    _time_calls(lambda: compiled.run(feeds), seconds * _SHARE_FOR_WARMING_UP, 0)
    times = _time_calls(lambda: compiled.run(feeds), seconds, _FEWEST_CALLS)
    fastest, median, p90, p99 = (1e3 * np.percentile(times, [0, 50, 90, 99])).tolist()
    kernels = _shares(kernel_cycles())
    if as_json:
        figures: dict[str, Any] = {"compile_s": compile_seconds, "first_call_ms": 1e3 * first, "calls": len(times)}
        figures |= {"min_ms": fastest, "median_ms": median, "p90_ms": p90, "p99_ms": p99}
        figures |= {"kernels": kernels} if profile else {}
        click.echo(json.dumps({"inputs": {name: array.shape for name, array in feeds.items()}, **figures}))
        return
    for name, array in feeds.items():
        click.echo(printable(f"input       {name} {format_shape(array.shape)}"))
    click.echo(f"compile     {compile_seconds:.3g} s")
    click.echo(f"first call  {1e3 * first:.4g} ms")
    click.echo(f"median      {median:.4g} ms over {len(times)} calls (min {fastest:.4g}, p90 {p90:.4g}, p99 {p99:.4g})")
    if profile:
        click.echo("\nshare  nodes of the kernel")
        for kernel in kernels[:_MOST_KERNELS_SHOWN]:
            click.echo(
                printable(f"{kernel['share']:5.1%}  {_summarise(kernel['nodes'], kernel['ops']) or kernel['name']}")
            )
        if rest := kernels[_MOST_KERNELS_SHOWN:]:
            click.echo(f"{sum(kernel['share'] for kernel in rest):5.1%}  {len(rest)} other kernels")


def _shares(cycles: list[tuple[str, Location, int]]) -> list[dict[str, Any]]:
    """Each kernel with its share of the cycles, the largest first."""
    total = sum(count for _, _, count in cycles) or 1
    return [
        {
            "name": name,
            "share": count / total,
            "nodes": [leaf.node for leaf in location.leaves()],
            "ops": [leaf.op_type for leaf in location.leaves()],
        }
        for name, location, count in sorted(cycles, key=lambda kernel: -kernel[2])
    ]


def _summarise(nodes: list[str], ops: list[str]) -> str:
    computing = [(node, op) for node, op in zip(nodes, ops) if node and op != "Const"]
    return f"{computing[0][0]}  ({', '.join(dict.fromkeys(op for _, op in computing))})" if computing else ""


def _time_calls(call: Callable[[], object], seconds: float, at_least: int) -> list[float]:
    times: list[float] = []
    end = time.perf_counter() + seconds
    while (started := time.perf_counter()) < end or len(times) < at_least:
        call()
        times.append(time.perf_counter() - started)
    return times
