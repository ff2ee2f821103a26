"""Cut-down models from end to end, in f32 and in f16."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import graphkiln as gk
from graphkiln.runtime.cuda import plan
from support import gpu_models
from support.gpu import kernels_of, steps_of

MODELS = {
    "mlp": gpu_models.mlp,
    "resnet": lambda dtype: gpu_models.resnet(dtype, size=32, width=8, blocks=(1, 1), classes=10),
    "bert": lambda dtype: gpu_models.bert(dtype, length=24, width=64, heads=2, depth=1, vocabulary=50),
    "lstm": gpu_models.lstm,
}


def relative_error(got, want):
    return np.linalg.norm(got.astype(np.float64) - want) / np.linalg.norm(want.astype(np.float64))


def compile_and_compare(name, dtype, target, tolerance, **options):
    graph, feeds = MODELS[name](dtype)
    (want,) = gk.compile(graph, outputs=["out"], target="reference").run(feeds)
    model = gk.compile(graph, outputs=["out"], target=target, **options)
    (got,) = model.run(feeds)
    assert got.dtype == want.dtype and relative_error(got, want) < tolerance
    assert not steps_of(model._executable, plan.CallHost)
    return model


@pytest.mark.parametrize("name", MODELS)
def test_f32(target, name):
    assert "mma" not in compile_and_compare(name, np.float32, target, 1e-5).ir("ptx")


@pytest.mark.parametrize("name", ["resnet", "bert"])
def test_f16_runs_on_tensor_cores(target, name):
    model = compile_and_compare(name, np.float16, target, 3e-3)
    kernels = kernels_of(model._executable)
    assert "mma.sync" in model.ir("ptx") and not any(kernel.endswith("fma") for kernel in kernels)
    assert ("attention_f16_mma" in kernels) == (name == "bert")


@pytest.mark.parametrize("name", ["resnet", "bert"])
def test_mixed_precision_runs_on_tensor_cores(target, name):
    model = compile_and_compare(name, np.float32, target, 5e-3, amp="float16")
    assert any(kernel.startswith("gemm_f16") for kernel in kernels_of(model._executable))
    assert ("attention_f16_mma" in kernels_of(model._executable)) == (name == "bert")


@pytest.mark.long
def test_the_benchmark_runs_on_the_simulator():
    script = Path(__file__).parents[3] / "benchmarks/gpu.py"
    done = subprocess.run([sys.executable, script, "--simulate"], capture_output=True, text=True)
    assert done.returncode == 0 and "bert float32" in done.stdout, done.stdout + done.stderr
