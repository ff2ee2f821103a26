"""Mixed precision for the commands that look at a model, and its report."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from graphkiln._amp import Amp
from graphkiln._build import rewrite
from graphkiln._driver import Compiler
from graphkiln._options import Options
from graphkiln.frontend.mlir.reader import ports_of
from graphkiln.frontend.selection import LoadedModel
from graphkiln.ir.core import Module
from graphkiln.ir.types import F32
from graphkiln.passes.tf.auto_mixed_precision import Report
from graphkiln.runtime.state.resources import Resources


def convert(module: Module, amp: Amp) -> Report:
    """The guard measures on the CPU."""
    loaded = LoadedModel(module, ports_of(module.main, "inputs"), [], "")
    report = rewrite(loaded, Compiler(Options(amp=amp), Resources()))
    assert report is not None
    return report


def describe(report: Report) -> Iterator[str]:
    policy, decisions = report.policy, [decision for decision in report.decisions if decision.op_type != "Const"]
    counts = Counter(decision.precision for decision in decisions if decision.converted)
    kinds = ", ".join(f"{name} ({count})" for name, count in counts.most_common())
    becomes = kinds if kinds and not policy.changes_types else "narrower" if policy.mode == "auto" else policy.mode
    yield f"\nMixed precision: {len(report.converted)} of {len(decisions)} float32 nodes become {becomes}"
    if policy.changes_types:
        yield f"Casts added: {report.casts[policy.dtype]} to {policy.mode}, {report.casts[F32]} to float32"
    measured = "not measured; give --amp-sample" if report.error is None else f"{report.error:.3g} on the samples"
    yield f"Relative error: {measured}\n"
    rows = [(d.precision, d.op_type, d.reason) for d in decisions]
    widths = [max(map(len, column)) for column in zip(*rows)]
    for decision, row in zip(decisions, rows):
        function = "" if decision.key[0] == "main" else f" in @{decision.key[0]}"
        yield "  " + "  ".join([*map(str.ljust, row, widths), decision.name + function])
