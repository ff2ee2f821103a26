"""Runs functions of primitives on a simulated or a real GPU, and assembles their PTX."""

import importlib.util
import re
import shutil
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import pytest

from graphkiln._options import Options
from graphkiln.backends.ptx.compile import GpuBackend, GpuExecutable, target_on
from graphkiln.backends.reference import ReferenceExecutable
from graphkiln.ir.errors import OpError
from graphkiln.runtime.cuda import plan
from graphkiln.runtime.cuda.nvidia import open_device
from graphkiln.runtime.ptx_sim import Simulator
from support.programs import assert_same, no_host, planned_for
from support.sass import Code, kernels_in


def real_device():
    try:
        return open_device()
    except OpError as error:
        pytest.skip(str(error))


def on_gpu(function, driver, bind_host=no_host, **target):
    """With few `multiprocessors` in the target, a small problem gets the schedule of a large one."""
    options = Options(target="cuda").with_defaults()
    backend = GpuBackend(options, replace(target_on(driver.device, options), **target))
    return GpuExecutable(backend.generate(planned_for(backend, function)), driver, bind_host)


def assert_agrees(driver, function, *calls, tolerance=0.0, bind_host=no_host, **target):
    """Each of `calls` is a list of arguments for the one compilation."""
    reference, executable = ReferenceExecutable(function, bind_host), on_gpu(function, driver, bind_host, **target)
    for arguments in calls:
        for got, want in zip(executable.run(*arguments), reference.run(*arguments), strict=True):
            assert_same(got, want, tolerance)
    return executable


def steps_of(executable, kind):
    return [step for step in plan.walk(executable.plan.steps) if isinstance(step, kind)]


def kernels_of(executable):
    """What each launch is for, such as `rows` or `gemm_f16_64x64_mma`."""
    return [_purpose(step.kernel) for step in steps_of(executable, plan.Launch)]


def launched(function, *calls, tolerance=0.0, **target):
    """Checks the calls on the simulator, and gives what each kernel that really ran is for."""
    simulator = Simulator(counting=True)
    assert_agrees(simulator, function, *calls, tolerance=tolerance, **target)
    return [_purpose(launch.kernel) for launch in simulator.launches]


def _purpose(kernel):
    return re.sub(r"^k\d+(_\d+)?_", "", kernel)


def find_tool(name):
    wheels = importlib.util.find_spec("nvidia")
    folders = wheels.submodule_search_locations if wheels else ()
    found = (path for folder in folders for path in Path(folder).glob(f"*/bin/{name}"))
    return shutil.which(name) or next(found, None) or pytest.skip(f"NVIDIA ships no {name} for this platform")


def find_ptxas():
    return find_tool("ptxas")


class Usage(NamedTuple):
    registers: int
    local_bytes: int
    """Of stack frame and spills."""
    sass: Code | None = None


def assemble(ptx, arch, *, disassemble=False):
    """What ptxas says of each kernel, by name."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "model.ptx").write_text(ptx)
        command = [find_ptxas(), "-v", f"-arch={arch}", "model.ptx", "-o", "model.cubin"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        command = [find_tool("nvdisasm"), "--print-code", "model.cubin"] if disassemble else None
        code = kernels_in(subprocess.check_output(command, cwd=folder, text=True)) if command else {}
    usage = {}
    for report in done.stderr.split("Compiling entry function '")[1:]:
        name = report.partition("'")[0]
        sizes = re.search(rf"for {name}\n\s*(\d+) bytes stack frame, (\d+) bytes spill stores", report)
        registers = int(re.search(r"Used (\d+) registers", report)[1])
        usage[name] = Usage(registers, int(sizes[1]) + int(sizes[2]), code.get(name))
    assert usage.keys() == set(re.findall(r"^\.visible \.entry (\w+)", ptx, re.MULTILINE))
    return usage
