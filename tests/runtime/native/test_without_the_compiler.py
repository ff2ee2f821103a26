"""Object code and weights are all that the runtime needs."""

import pickle
import subprocess
import sys

import numpy as np

from graphkiln.dialects.prim import scalars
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
