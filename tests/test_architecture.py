"""What later features stand on: portable object code, host calls from native loops, and a second target."""

import pickle
import subprocess
import sys

import numpy as np
import pytest

import graphkiln as gk
from graphkiln.backends.ptx.compile import generate
from graphkiln.backends.ptx.target import Target
from graphkiln.dialects.prim import scalars
from support.gpu import find_ptxas
from support.programs import build, on_cpu, type_of

RUN_WITHOUT_THE_COMPILER = """
import pickle, sys
from graphkiln.runtime.native.executable import NativeExecutable

program, x = pickle.load(sys.stdin.buffer)
results = NativeExecutable(program, None).run(x)
compiler = [name for name in sys.modules if name.startswith(("lark", "graphkiln.passes", "graphkiln.backends"))]
pickle.dump((results, compiler), sys.stdout.buffer)
"""


def test_object_code_and_weights_run_in_a_fresh_process():
    numbers = np.random.default_rng(0)
    x, weights = (numbers.normal(size=shape).astype(np.float32) for shape in [(300, 96), (96, 80)])
    function = build(lambda b, x: b.apply(scalars.TANH, b.matmul(x, b.constant(weights))), type_of(x, [0]))
    sent = pickle.dumps((on_cpu(function).program, x))
    done = subprocess.run([sys.executable, "-c", RUN_WITHOUT_THE_COMPILER], input=sent, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    (result,), compiler_modules = pickle.loads(done.stdout)
    np.testing.assert_allclose(result, np.tanh(x @ weights), atol=1e-4)
    assert compiler_modules == []


COLLATZ = """
node { name: "n" op: "Placeholder"
  attr { key: "dtype" value { type: DT_INT64 } } attr { key: "shape" value { shape {} } } }
node { name: "loop" op: "While" input: "n"
  attr { key: "T" value { list { type: DT_INT64 } } }
  attr { key: "cond" value { func { name: "above_one" } } }
  attr { key: "body" value { func { name: "step" } } } }
versions { producer: 1000 }
library {
  function {
    signature { name: "above_one" input_arg { name: "n" type: DT_INT64 } output_arg { name: "go" type: DT_BOOL } }
    node_def { name: "one" op: "Const" attr { key: "dtype" value { type: DT_INT64 } }
      attr { key: "value" value { tensor { dtype: DT_INT64 tensor_shape {} int64_val: 1 } } } }
    node_def { name: "test" op: "Greater" input: "n" input: "one:output:0" attr { key: "T" value { type: DT_INT64 } } }
    ret { key: "go" value: "test:z:0" } }
  function {
    signature { name: "step" input_arg { name: "n" type: DT_INT64 } output_arg { name: "next" type: DT_INT64 } }
    node_def { name: "call" op: "PyFunc" input: "n" attr { key: "token" value { s: "collatz" } }
      attr { key: "Tin" value { list { type: DT_INT64 } } } attr { key: "Tout" value { list { type: DT_INT64 } } } }
    node_def { name: "scalar" op: "EnsureShape" input: "call:output:0"
      attr { key: "T" value { type: DT_INT64 } } attr { key: "shape" value { shape {} } } }
    ret { key: "next" value: "scalar:output:0" } }
}
"""


def test_a_host_op_runs_inside_a_native_loop():
    seen = []

    def collatz(n):
        seen.append(int(n))
        return 3 * n + 1 if n % 2 else n // 2

    model = gk.compile(COLLATZ.encode(), outputs=["loop"], py_funcs={"collatz": collatz})
    assert model.run({"n": 6}) == [1]
    assert seen == [6, 3, 10, 5, 16, 8, 4, 2]
    planned = model.ir("loop")
    assert planned.index('"prim.while"') < planned.index('handler = "py_func"')


def gated(b, x, bias):
    shifted = b.add(x, bias)
    return b.mul(shifted, b.apply(scalars.SIGMOID, shifted))


def row_norms(b, x, bias):
    shifted = b.add(x, bias)
    return b.apply(scalars.SQRT, b.reduce(b.mul(shifted, shifted), [1]))


@pytest.mark.parametrize("arch", ["sm_80", "sm_90"])
@pytest.mark.parametrize(("body", "instruction"), [(gated, "div.rn"), (row_norms, "sqrt.rn")])
def test_fused_kernels_assemble_for_a_gpu(body, instruction, arch, tmp_path):
    x = np.ones((4, 100), np.float32)
    ptx = generate(build(body, type_of(x, [0]), x[0]), Target.named(arch)).plan.ptx
    assert ptx.count(".entry") == 1 and instruction in ptx and "%tid.x" in ptx
    (tmp_path / "fused.ptx").write_text(ptx)
    subprocess.run([find_ptxas(), f"-arch={arch}", "fused.ptx", "-o", "fused.cubin"], cwd=tmp_path, check=True)
    assert (tmp_path / "fused.cubin").read_bytes().startswith(b"\x7fELF")
