"""NVIDIA's driver as graphkiln opens and calls it. Each test has a new process, since a driver loads for good."""

import ctypes.util
import importlib.util
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

needs_bindings = pytest.mark.skipif(
    not (importlib.util.find_spec("cuda") and importlib.util.find_spec("cuda.bindings")), reason="needs cuda-bindings"
)


def failure_to_open(setup=""):
    program = f"{setup}\nfrom graphkiln.runtime.cuda.nvidia import open_device\nopen_device()"
    return subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr.splitlines()[-1]


def test_without_the_bindings():
    failure = failure_to_open("import sys; sys.modules['cuda'] = None")
    assert "FailedPreconditionError" in failure
    assert "pip install 'graphkiln[cuda]'" in failure


@needs_bindings
def test_without_a_driver():
    if ctypes.util.find_library("cuda"):
        pytest.skip("this machine has a driver")
    assert failure_to_open().endswith("needs NVIDIA's driver, and none is installed")


@needs_bindings
@pytest.mark.skipif(shutil.which("cc") is None, reason="needs a C compiler for the stand-in library")
def test_through_the_real_bindings():
    command = [sys.executable, "-m", "pytest", "-q", Path(__file__).with_name("on_fake_libcuda.py")]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
