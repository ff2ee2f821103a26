"""A profile as figures, as a table, and as a trace for Perfetto."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from graphkiln.backends.cpu.roofline import Roofline
from graphkiln.ir.location import Location
from graphkiln.runtime.native.profile import Profile

_MOST_KERNELS_SHOWN = 20


def kernel_figures(profile: Profile, roofline: Roofline, model_calls: int) -> list[dict[str, Any]]:
    """The kernels that ran, the slowest first. Times and counts are for one call of the model."""
    total = sum(kernel.cycles for kernel in profile.kernels)
    figures = []
    for kernel in sorted((kernel for kernel in profile.kernels if kernel.cycles), key=lambda kernel: -kernel.cycles):
        seconds = kernel.cycles / roofline.cycles_per_second
        figures.append(
            {
                "name": kernel.name,
                "label": label_of(kernel.location) or kernel.name,
                "share": kernel.cycles / total,
                "ms": 1e3 * seconds / model_calls,
                "calls": kernel.calls / model_calls,
                "flops": kernel.flops / model_calls,
                "bytes": kernel.bytes / model_calls,
                "gflop_per_s": kernel.flops / seconds / 1e9,
                "gb_per_s": kernel.bytes / seconds / 1e9,
                "of_roofline": roofline.least_seconds(kernel.flops, kernel.bytes) / seconds,
                "nodes": [leaf.node for leaf in kernel.location.leaves()],
                "ops": [leaf.op_type for leaf in kernel.location.leaves()],
            }
        )
    return figures


def label_of(location: Location) -> str | None:
    computing = [leaf for leaf in location.leaves() if leaf.node and leaf.op_type != "Const"]
    op_types = ", ".join(dict.fromkeys(leaf.op_type for leaf in computing))
    return f"{computing[0].node}  ({op_types})" if computing else None


def table(figures: list[dict[str, Any]], roofline: Roofline) -> Iterator[str]:
    peak, bandwidth = roofline.flops_per_second / 1e9, roofline.bytes_per_second / 1e9
    yield f"roofline    {peak:.0f} GFLOP/s in f32, {bandwidth:.0f} GB/s from memory"
    yield "\n      ms  GFLOP/s    GB/s  of roof   share  nodes of the kernel"
    for k in figures[:_MOST_KERNELS_SHOWN]:
        rates = f"{k['gflop_per_s']:7.1f}  {k['gb_per_s']:6.1f}  {k['of_roofline']:7.0%}"
        yield f"{k['ms']:8.4f}  {rates}  {k['share']:6.1%}  {k['label']}"
    if rest := figures[_MOST_KERNELS_SHOWN:]:
        yield f"{sum(k['ms'] for k in rest):8.4f}{sum(k['share'] for k in rest):34.1%}  {len(rest)} other kernels"


def trace(profile: Profile, roofline: Roofline) -> dict[str, Any]:
    """The events in the Trace Event format, whose times are microseconds."""
    origin, scale = min((event.started for event in profile.events), default=0), 1e6 / roofline.cycles_per_second
    events = []
    for site, started, ended in profile.events:
        kernel = profile.kernels[site]
        details = {"kernel": kernel.name, "flops": kernel.flops // kernel.calls, "bytes": kernel.bytes // kernel.calls}
        span = {"ph": "X", "ts": (started - origin) * scale, "dur": (ended - started) * scale, "pid": 1, "tid": 1}
        events.append({"name": label_of(kernel.location) or kernel.name, **span, "args": details})
    return {"traceEvents": events, "displayTimeUnit": "ns"}
