"""`graphkiln doctor`."""

import os
import re

import pytest
from click.testing import CliRunner

import graphkiln as gk
from graphkiln.tools import probes
from graphkiln.tools.cli import main
from graphkiln.tools.commands.doctor import _Examiner, _usable

SABOTAGE = """
import os
from graphkiln.runtime.ptx_sim import Simulator

load = Simulator.load_module

def load_badly(self, ptx):
    if "_transpose" in ptx:
        os._exit(9)
    if "_scan" in ptx:
        Simulator.load_module = None  # for good, as after a CUDA fault
        ptx = ptx.replace("add.rn", "sub.rn")
    return load(self, ptx)

Simulator.load_module = load_badly
"""


def doctor(*flags, **environment):
    result = CliRunner().invoke(main, ["doctor", *flags], env=environment)
    return result.exit_code, result.output


def test_each_fault_is_caught_and_hides_no_other(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(SABOTAGE)
    status, report = doctor(
        "--target=ptx-sim", *(f"--only={name}" for name in ("scan", "map", "transpose", "reduce")),
        PYTHONPATH=os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")]),
        HOME=str(tmp_path), USERPROFILE=str(tmp_path), GRAPHKILN_CACHE_DIR=str(tmp_path / "c"), GRAPHKILN_CACHE_MIB="1",
    )  # fmt: skip
    assert re.findall(r"^(\w+) +ptx-sim (\w+)", report, re.M) == [
        ("FAIL", "scan"), ("ok", "map"), ("FAIL", "transpose"), ("ok", "reduce"),
    ]  # fmt: skip
    assert status == 1 and "over 1e-05" in report and "died with status 9" in report and "2 failed" in report
    assert f"~{os.sep}c works" in report and str(tmp_path) not in report and not list((tmp_path / "c").iterdir())


def test_no_gpu_is_a_failure_only_if_one_is_asked_for(monkeypatch, capsys):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    examiner = _Examiner(60)
    for is_asked_for, line in [(False, "ok +cuda +not checked"), (True, "FAIL cuda")]:
        assert _usable(examiner, ["cpu", "cuda"], is_asked_for) == ["cpu"]
        assert examiner.failures == is_asked_for and re.match(line, capsys.readouterr().out)


KERNELS = {
    "gemm-f32": "f32.*fma", "gemm-tf32": "tf32", "gemm-f16": "_f16.*mma", "gemm-bf16": "bf16.*mma",
    "gemm-int8": "i8.*mma", "gemm-split": "gemm.* parts", "convolution": "gemm",
    "scan-long": "totals", "sort-long": "merge", "loop": "map", "variables": "map", "replay": "gemm.* rows",
}  # fmt: skip
LARGE = {"gemm-large": "128x128", "gemm-largest": "128x256"}


@pytest.mark.long
@pytest.mark.parametrize("name", [name for name in probes.PROBES if name not in LARGE])
def test_a_probe_reaches_its_kernels(name):
    is_right, said = probes.check(name, "ptx-sim")
    assert is_right and re.search(KERNELS.get(name, name), said), said


@pytest.mark.parametrize("name", LARGE)
def test_a_large_probe_reaches_its_tile(name):
    probe = probes.PROBES[name]
    specs = [gk.TensorSpec(shape, probe.dtype) for shape in probe.shapes]
    assert LARGE[name] in gk.function(probe.body, target="ptx-sim").get_concrete_function(*specs).ir("plan")
