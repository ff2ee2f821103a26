"""`graphkiln bench`: times a model's compilation and its calls."""

from __future__ import annotations

import json
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import click
import numpy as np

import graphkiln
from graphkiln._build import build_model
from graphkiln._options import Options, Watcher
from graphkiln._storage.cache import CacheEntry
from graphkiln._tuning.winners import Winners
from graphkiln.ir.errors import InvalidArgumentError
from graphkiln.ir.types import TensorType, dtype_of, format_shape
from graphkiln.runtime.cores import usable_cores
from graphkiln.runtime.feeds import as_feed
from graphkiln.runtime.native.profile import Profile
from graphkiln.tools.diagnostics import printable
from graphkiln.tools.loading import as_source, compile_model, given_inputs, input_options, read_feeds, showing_progress
from graphkiln.tools.model_options import compile_options, what_and_how
from graphkiln.tools.scoring.source import Reading
from graphkiln.tools.streams import write_output

_FEWEST_CALLS = 5
_SHARE_FOR_WARMING_UP = 0.1


@click.command("bench")
@click.argument("model")
@input_options
@click.option("--seconds", type=click.FloatRange(0), default=2.0, show_default=True, help="How long to time calls.")
@click.option("--json", "as_json", is_flag=True, help="Print the figures as JSON.")
@click.option("--profile", is_flag=True, help="Also show each kernel's time and rates, against the roofline.")
@click.option("--trace", metavar="FILE.json", help="Profile, and write one call's kernels as a trace for Perfetto.")
@compile_options
def command(
    model: str,
    inputs: tuple[str, ...],
    reading: Reading,
    seconds: float,
    as_json: bool,
    profile: bool,
    trace: str | None,
    options: dict[str, Any],
) -> None:
    """Time MODEL. With no --input, every input gets random values, with 1 for each unknown size."""
    given = given_inputs(inputs)
    started = time.perf_counter()
    read_profile = None
    if profile or trace:
        compiled, read_profile = _compile_profiled(model, list(given) or None, options)
    else:
        compiled = compile_model(model, list(given) or None, options)
    compile_seconds = time.perf_counter() - started
    values = read_feeds(compiled.inputs, given or {spec.name or "": "random" for spec in compiled.inputs}, reading)
    feeds = {  # converted now, so that the calls do not time it
        name: as_feed(value, TensorType(None, dtype_of(spec.dtype)), name)
        for spec, (name, value) in zip(compiled.inputs, values.items())
    }
    (first,) = _time_calls(lambda: compiled.run(feeds), 0, 1)
    _time_calls(lambda: compiled.run(feeds), seconds * _SHARE_FOR_WARMING_UP, 0)
    if read_profile:
        read_profile(reset=True)
    times = _time_calls(lambda: compiled.run(feeds), seconds, _FEWEST_CALLS)
    fastest, median, p90, p99 = (1e3 * np.percentile(times, [0, 50, 90, 99])).tolist()
    profiled: dict[str, Any] = {}
    if read_profile:
        profiled, report = _profile(
            read_profile, lambda: compiled.run(feeds), len(times), what_and_how(options)[1].with_defaults(), trace
        )
    if as_json:
        figures: dict[str, Any] = {"compile_s": compile_seconds, "first_call_ms": 1e3 * first, "calls": len(times)}
        figures |= {"min_ms": fastest, "median_ms": median, "p90_ms": p90, "p99_ms": p99}
        figures |= profiled
        click.echo(json.dumps({"inputs": {name: array.shape for name, array in feeds.items()}, **figures}))
        return
    for name, array in feeds.items():
        click.echo(printable(f"input       {name} {format_shape(array.shape)}"))
    click.echo(f"compile     {compile_seconds:.3g} s")
    click.echo(f"first call  {1e3 * first:.4g} ms")
    click.echo(f"median      {median:.4g} ms over {len(times)} calls (min {fastest:.4g}, p90 {p90:.4g}, p99 {p99:.4g})")
    if profiled:
        click.echo("\n".join(printable(line) for text in report for line in text.split("\n")))


def _compile_profiled(
    model: str, inputs: list[str] | None, keywords: dict[str, Any]
) -> tuple[graphkiln.Model, Callable[..., Profile]]:
    """A model whose kernels count their clock cycles, and its `NativeExecutable.profile`."""
    selection, options = what_and_how(keywords | {"inputs": inputs})
    if options.target != "cpu":
        raise InvalidArgumentError(f"the target '{options.target}' has no kernels to profile")
    source = as_source(model)
    if entry := CacheEntry.of(source, selection, options, True):
        options = replace(options, tuned=Winners(entry, options.threads).tuned)
    with showing_progress() as report:
        compiled = build_model(source, selection, replace(options, profile=True), Watcher(report), hints=True)
    executable: Any = compiled._executable
    return compiled, executable.profile


def _profile(
    read: Callable[..., Profile], call: Callable[[], object], calls: int, options: Options, trace: str | None
) -> tuple[dict[str, Any], list[str]]:
    """The figures and the table for the `calls` just made. The trace is of one more call."""
    from graphkiln.backends.cpu.roofline import measure_roofline  # only now, since it loads the whole backend
    from graphkiln.tools.reports import profile as profile_report

    profile = read(reset=True)
    call()
    roofline = measure_roofline(options.threads or usable_cores(), options.arch)
    if trace is not None:
        write_output(trace, json.dumps(profile_report.trace(read(), roofline)).encode())
    kernels = profile_report.kernel_figures(profile, roofline, calls)
    limits = {"gflop_per_s": roofline.flops_per_second / 1e9, "gb_per_s": roofline.bytes_per_second / 1e9}
    return {"roofline": limits, "kernels": kernels}, list(profile_report.table(kernels, roofline))


def _time_calls(call: Callable[[], object], seconds: float, at_least: int) -> list[float]:
    times: list[float] = []
    end = time.perf_counter() + seconds
    while (started := time.perf_counter()) < end or len(times) < at_least:
        call()
        times.append(time.perf_counter() - started)
    return times
