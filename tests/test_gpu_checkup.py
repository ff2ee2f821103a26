"""The parts of `scripts/gpu_checkup.py` that a good run never reaches. `rehearse_gpu_checkup.sh` runs the whole."""

import runpy
import sys
from pathlib import Path

import pytest


@pytest.mark.skipif(sys.platform != "linux", reason="the script is for Linux")
def test_a_step_that_fails_or_hangs_leaves_its_output(tmp_path):
    script = runpy.run_path(str(Path(__file__).parents[1] / "scripts/gpu_checkup.py"))
    with open(tmp_path / "report", "w") as file:
        report = script["Report"](file, 60)
        assert not report.run("wrong", ["sh", "-c", "echo first >&2; exit 3"])
        assert not report.run("slow", ["sh", "-c", "echo second; sleep 60"], 0.01)
        assert report.run("right", ["echo", "third"])
    outcomes = [outcome.partition(",")[0] for outcome in report.outcomes.values()]
    assert outcomes == ["FAILED with status 3", "FAILED: out of time", "passed"]
    assert (tmp_path / "report").read_text() == "\n== wrong\nfirst\n\n== slow\nsecond\n\n== right\nthird\n"
