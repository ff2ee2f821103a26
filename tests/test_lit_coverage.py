"""Every pass and every rewrite pattern is tested by a lit file."""

import re
import shlex
import sys
from collections import defaultdict
from itertools import pairwise
from pathlib import Path

from click.testing import CliRunner

import graphkiln.passes.pipelines  # noqa: F401 - registers the passes
from graphkiln.ir.pass_manager import PASSES
from graphkiln.ir.rewriter import PatternSet
from graphkiln.tools.commands import opt

ROOT = Path(__file__).parent / "lit"
OWN = "graphkiln.passes."


def opt_commands():
    """The arguments of each `graphkiln opt %s` that begins a RUN line, and the passes that they name."""
    for path in sorted(ROOT.rglob("*.mlir")):
        text = re.sub(r"\\\n// RUN:", "", path.read_text())
        for line in re.findall(r"RUN: graphkiln opt (%s[^|>\n]*?)(?: 2?>| \||\n)", text):
            arguments = [str(path) if word == "%s" else word for word in shlex.split(line)]
            pipeline = ",".join(word for flag, word in pairwise(arguments) if flag in ("-p", "--passes"))
            yield arguments, set(re.sub(r"\{.*?\}", "", pipeline).split(","))


def pattern_sets(module):
    return {item for item in vars(module).values() if isinstance(item, PatternSet)}


def test_every_pass_is_named_in_a_run_line():
    own = {name for name, step in PASSES.items() if step.function.__module__.startswith(OWN)}
    assert "canonicalize" in own
    assert sorted(own.difference(*(named for _, named in opt_commands()))) == []


def test_every_pattern_fires(monkeypatch, tmp_path):
    sets = set().union(*(pattern_sets(module) for name, module in list(sys.modules.items()) if name.startswith(OWN)))
    assert sets
    fired, apply = defaultdict(set), PatternSet.apply

    def recording(patterns, region):
        counts = apply(patterns, region)
        fired[patterns].update(counts)
        return counts

    monkeypatch.setattr(PatternSet, "apply", recording)
    monkeypatch.chdir(tmp_path)
    # Only a run of the pass alone counts: elsewhere a pattern fires by the way, and nothing checks it.
    users = [{name} for name, step in PASSES.items() if pattern_sets(sys.modules[step.function.__module__])]
    for arguments, named in opt_commands():
        if named - {"dce"} in users:
            CliRunner().invoke(opt.command, arguments, catch_exceptions=False)
    assert sorted(name for patterns in sets for name in patterns.names - fired[patterns]) == []
