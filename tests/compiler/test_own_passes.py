"""What a pass's author does with public names alone."""

import subprocess
import sys

import numpy as np
import pytest

import graphkiln as gk
from graphkiln import errors, ir

TEXT = """
func.func @main(%x: tensor<?xf32>, %y: tensor<?xf32>) -> tensor<?xf32> {
  %0 = "tf.AddV2"(%x, %y) : (tensor<?xf32>, tensor<?xf32>) -> tensor<?xf32>
  return %0 : tensor<?xf32>
}
"""
X, Y = np.float32([5, 7]), np.float32([2, 3])
SUBTRACTING = {"tf.AddV2": "tf.Sub", "prim.add": "prim.sub"}


@ir.register_pass("test-subtract")
def subtract(module, *, only=""):
    """It changes the results, which shows that it ran."""
    patterns = ir.PatternSet(ir.Builder)

    @patterns.on(*([only] if only else SUBTRACTING))
    def instead(b, op):
        return b.create(SUBTRACTING[op.name], op.operands, [op.result.type]).result

    for function in module.functions.values():
        patterns.apply(function.body)


@ir.register_pass("test-break")
def break_it(module):
    end = module.main.body.terminator
    end.set_operands([ir.Builder(module.main.body, end).create("tf.Neg", [], [end.operands[0].type]).result])


def test_text_is_parsed_changed_printed_and_compiled():
    module = ir.parse_module(TEXT)
    ir.run_passes(module, ["test-subtract", "tf-to-prim"])
    ir.verify(module)
    text = ir.print_module(module)
    assert '"prim.sub"' in text and ir.print_module(ir.parse_module(text)) == text
    assert gk.compile(text)(X, Y).tolist() == [3, 4]


def test_the_dialects_are_known_to_a_new_process():
    script = f"""from graphkiln.ir import *
module = parse_module({TEXT!r})
run_passes(module, "tf-to-prim,target-cpu{{arch=avx2}},cpu-kernels")
print(print_module(parse_module(print_module(module))))"""
    assert "loop.schedule" in subprocess.check_output([sys.executable, "-c", script], text=True)


def test_invalid_ir_is_blamed_on_its_pass():
    with pytest.raises(errors.InternalError, match="the pass test-break left invalid IR"):
        ir.run_passes(ir.parse_module(TEXT), "test-break")
    with pytest.raises(errors.InternalError, match="the pass test-break left invalid IR"):
        gk.compile(TEXT, passes=["test-break"])
    ir.run_passes(module := ir.parse_module(TEXT), "test-break", verify_each=False)
    with pytest.raises(errors.InvalidArgumentError, match="Neg"):
        ir.verify(module)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ir.parse_module(TEXT.encode()), "takes MLIR text as a str, got bytes"),
        (lambda: ir.parse_module(TEXT.replace("%0 :", "%1 :")), "%1"),
        (lambda: ir.run_passes(TEXT, "dce"), "expected a Module"),
        (lambda: ir.run_passes(ir.parse_module(TEXT), [subtract]), "passes must be names"),
        (lambda: gk.compile(TEXT, passes=["test-substract"]), "did you mean test-subtract"),
        (lambda: gk.compile(TEXT, passes={"llvm": "dce"}), "a level in passes must be 'tf' or 'prim' or 'loop'"),
    ],
)
def test_misuse_is_named(call, message):
    with pytest.raises(errors.InvalidArgumentError, match=message):
        call()


@pytest.mark.parametrize("target", ["cpu", "reference", "ptx-sim"])
@pytest.mark.parametrize(
    ("passes", "expected"),
    [
        (["test-subtract{only=tf.AddV2}"], [3, 4]),
        ("test-subtract{only=prim.add}", [7, 10]),
        ({"prim": ["test-subtract{only=prim.add}"]}, [3, 4]),
        ({"loop": "test-subtract{only=prim.add}"}, [3, 4]),
    ],
)
def test_a_pass_runs_at_its_level(passes, expected, target):
    assert gk.compile(TEXT, passes=passes, target=target)(X, Y).tolist() == expected


def test_a_saved_model_keeps_what_a_pass_did(tmp_path):
    gk.compile(TEXT, passes=["test-subtract"]).save(tmp_path / "m.kiln")
    assert gk.load(tmp_path / "m.kiln", target="reference")(X, Y).tolist() == [3, 4]
    with pytest.raises(errors.OpError, match="passes"):
        gk.compile(TEXT, passes={"prim": "test-subtract"}).save(tmp_path / "lower.kiln")
