"""Runs each file of tests/lit through lit, as a test of its own."""

import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent / "lit"
FILES = sorted(p for p in ROOT.rglob("*") if p.suffix in (".mlir", ".pbtxt") and "Inputs" not in p.parts)


def run_lit(path, scratch):
    command = [sys.executable, "-c", "from lit.main import main; main()", "-v", "-j1", f"-Dscratch={scratch}", path]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.relative_to(ROOT).as_posix())
def test_lit(path, tmp_path):
    result = run_lit(path, tmp_path)
    if result.returncode or "PASS: " not in result.stdout:
        pytest.fail(result.stdout + result.stderr, pytrace=False)


def test_a_wrong_check_fails(tmp_path):
    (tmp_path / "lit.cfg.py").write_text((ROOT / "lit.cfg.py").read_text())
    (tmp_path / "wrong.mlir").write_text("// RUN: graphkiln opt %s | filecheck %s\n// CHECK: func.func @absent\n")
    assert "FAIL: graphkiln :: wrong.mlir" in run_lit(tmp_path / "wrong.mlir", tmp_path).stdout
