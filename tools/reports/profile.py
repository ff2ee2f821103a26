"""A profile as figures, as a table, and as a trace for Perfetto."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
from typing import Any

from graphkiln.backends.cpu.roofline import Roofline
from graphkiln.ir.location import Location
from graphkiln.runtime.native.profile import Profile

_MOST_KERNELS_SHOWN = 20
_CONTRACTION = re.compile(r"Conv(?!ert)|MatMul|Einsum|Dot")


def kernel_figures(profile: Profile, roofline: Roofline, model_calls: int) -> list[dict[str, Any]]:
    """The kernels that ran, the slowest first. Times and counts are for one call of the model."""
    total = sum(kernel.cycles for kernel in profile.kernels)
    figures, prefix = [], _shared_scopes(profile)
    for kernel in sorted((kernel for kernel in profile.kernels if kernel.cycles), key=lambda kernel: -kernel.cycles):
        seconds = kernel.cycles / roofline.cycles_per_second
        figures.append(
            {
                "name": kernel.name,
                "label": label_of(kernel.location, prefix) or kernel.name,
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


def label_of(location: Location, prefix: str = "") -> str | None:
    """The node that does most of a kernel's work, without `prefix`, and the types of all its nodes.

    That is its last contraction, or else its result. The first node may be one that it recomputes for another kernel.
    """
    if not (computing := _computing(location)):
        return None
    own = next((leaf for leaf in reversed(computing) if _CONTRACTION.search(leaf.op_type)), computing[-1])
    op_types = ", ".join(dict.fromkeys(leaf.op_type for leaf in (own, *computing)))
    return f"{own.node.removeprefix(prefix)}  ({op_types})"


def _computing(location: Location) -> list[Location]:
    return [leaf for leaf in location.leaves() if leaf.node and leaf.op_type != "Const"]


def _shared_scopes(profile: Profile) -> str:
    names = [leaf.node for kernel in profile.kernels if kernel.cycles for leaf in _computing(kernel.location)]
    levels = zip(*(name.split("/")[:-1] for name in names))
    return "".join(f"{level[0]}/" for level in itertools.takewhile(lambda level: len(set(level)) == 1, levels))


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
    events, prefix = [], _shared_scopes(profile)
    for site, started, ended in profile.events:
        kernel = profile.kernels[site]
        details = {"kernel": kernel.name, "flops": kernel.flops // kernel.calls, "bytes": kernel.bytes // kernel.calls}
        span = {"ph": "X", "ts": (started - origin) * scale, "dur": (ended - started) * scale, "pid": 1, "tid": 1}
        events.append({"name": label_of(kernel.location, prefix) or kernel.name, **span, "args": details})
    return {"traceEvents": events, "displayTimeUnit": "ns"}
