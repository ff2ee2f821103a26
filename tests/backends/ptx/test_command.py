"""`graphkiln compile`, and the stages of a GPU model. No GPU is needed."""

import re

import pytest
from click.testing import CliRunner

import graphkiln as gk
from graphkiln import errors
from graphkiln.tools.cli import main
from support.gpu import assemble
from support.graph_builder import Graph

AWKWARD_NAME = "a\n.entry */ é\\"


@pytest.fixture
def model(tmp_path):
    g = Graph()
    g.op("Softmax", g.op("Tanh", g.placeholder("x", [None, 8]), name=AWKWARD_NAME), name="probabilities")
    (tmp_path / "model.pb").write_bytes(g.proto.SerializeToString())
    return tmp_path / "model.pb"


def compile_(model, *flags):
    return CliRunner().invoke(main, ["compile", str(model), *flags])


@pytest.mark.parametrize(("arch", "written"), [("sm_75", "sm_75"), ("9.0", "sm_90"), ("sm_120", "sm_90")])
def test_ptx_is_labelled_and_ends_with_the_plan(model, arch, written):
    output = model.with_suffix(".ptx")
    assert compile_(model, "--emit", "ptx", "--arch", arch, "-o", output).exit_code == 0
    ptx = output.read_text("ascii")
    assert f".target {written}" in ptx
    assert re.search(r"// node 'a\\n.*node 'probabilities' \(Softmax\) \n\.visible \.entry k0_rows", ptx)
    assert re.search(r"// launch k0_rows<<<.*>>>\(result0, argument0, s0\)", ptx)
    assert list(assemble(ptx, written)) == ["k0_rows"]


@pytest.mark.parametrize(
    ("flags", "text"),
    [(["llvm"], "define "), (["asm"], ".text"), (["llvm", "--target", "cuda"], "define ptx_kernel")],
)
def test_other_forms(model, flags, text):
    result = compile_(model, "--emit", *flags, "-o", "-")
    assert result.exit_code == 0 and text in result.stdout


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        (["ptx", "--arch", "sm_61"], 1, "sm_61 is too old; the oldest supported is sm_75"),
        (["ptx", "--arch", "hopper"], 1, "spelled like sm_90, got 'hopper'"),
        (["ptx", "--target", "cpu"], 2, "for --target cuda"),
        (["asm", "--target", "cuda"], 2, "use --emit ptx"),
    ],
)
def test_bad_flags_write_nothing(model, flags, status, message):
    result = compile_(model, "--emit", *flags, "-o", model.with_suffix(".out"))
    assert (result.exit_code, message in result.stderr, model.with_suffix(".out").exists()) == (status, True, False)


def test_the_model_is_not_overwritten(model):
    before = model.read_bytes()
    assert compile_(model, "--emit", "ptx", "-o", model).exit_code == 2 and model.read_bytes() == before


def test_stages(model):
    simulated = gk.compile(model, target="ptx-sim")
    for stage, text in {"loop": "loop.kernel", "llvm": "ptx_kernel", "ptx": ".entry", "plan": "launch k0"}.items():
        assert text in simulated.ir(stage)
    with pytest.raises(errors.InvalidArgumentError, match="the stages are tf, prim, loop, llvm, ptx, plan"):
        simulated.ir("asm")
    with pytest.raises(errors.InvalidArgumentError, match="no stage 'ptx' for this target"):
        gk.compile(model).ir("ptx")
