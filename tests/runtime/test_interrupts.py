"""A timeout or Ctrl-C stops a run or a compilation."""

import numpy as np
import pytest

import graphkiln as gk
from graphkiln._formats import system
from graphkiln.runtime.native import memory
from graphkiln.runtime.native.abi import BUFFER_WORDS, Buffer
from support.graph_builder import endless_loop
from support.scripts import run_script


@pytest.mark.parametrize("target", ["cpu", "reference", "ptx-sim"])
def test_a_timeout_stops_an_endless_loop(target):
    model = gk.compile(endless_loop().proto, target=target)
    with pytest.raises(gk.errors.DeadlineExceededError):
        model.run({"x": 1}, timeout=0.01)
    assert model.run({"x": 0}, timeout=600) == [0]
    with pytest.raises(gk.errors.InvalidArgumentError, match="timeout must be"):
        model.run({"x": 0}, timeout=-1)


def test_ctrl_c_stops_an_endless_loop_with_or_without_host_calls():
    script = """
g = Graph()
cond = g.function("cond", [np.int32], lambda f, x: f.op("NotEqual", x, f.const(0, np.int32)))
def step(f, x):
    return f.op("Reshape", f.py_func(abs, [x], [np.int32]), f.const([], np.int32))
body = g.function("body", [np.int32], step)
g.op("While", [g.placeholder("x", [], np.int32)], cond=cond, body=body)
signal.signal(signal.SIGINT, signal.default_int_handler)
for model, times in ((gk.compile(endless_loop().proto), 1), (gk.compile(g.proto, py_funcs=g.py_funcs), 20)):
    for _ in range(times):
        try:
            threading.Timer(0.005, os.kill, (os.getpid(), signal.SIGINT)).start()
            model(1)
        except KeyboardInterrupt:
            print(model(0))
"""
    assert run_script(script) == ["0"] * 21


@pytest.mark.parametrize(
    ("call", "change"),
    [("free", memory.release), ("reallocate", lambda buffer: memory.write_list(buffer, [None] * 99))],
)
def test_ctrl_c_just_after_memory_is_given_back_leaves_no_pointer_to_it(call, change, monkeypatch):
    buffer, real = np.zeros(BUFFER_WORDS, np.int64), getattr(system, call)
    memory.write_list(buffer, [None])

    def interrupted(*arguments):
        real(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(system, call, interrupted)
        change(buffer)
    assert buffer[Buffer.DATA] == buffer[Buffer.CAPACITY] == 0


def test_ctrl_c_as_llvm_frees_a_string_waits_until_llvm_is_done():
    script = """
from llvmlite.binding import ffi
signal.signal(signal.SIGINT, signal.default_int_handler)
gk.compile(artifacts.dense(), cache=False)
dispose = ffi.lib.LLVMPY_DisposeString
def interrupted(string):
    dispose(string)
    ffi.lib._fntab["LLVMPY_DisposeString"] = dispose
    signal.raise_signal(signal.SIGINT)
    print("held")
def progress(stage):
    if stage == "generating code":
        ffi.lib._fntab["LLVMPY_DisposeString"] = interrupted
try:
    gk.compile(artifacts.dense(), cache=False, progress=progress)
except KeyboardInterrupt:
    print("stopped")
gc.collect()
"""
    assert run_script(script) == ["held", "stopped"]


@pytest.mark.long
def test_ctrl_c_in_a_finaliser_still_stops_a_compilation():
    script = """
class Freed:
    def __del__(self):
        signal.raise_signal(signal.SIGINT)
def progress(stage):
    Freed()
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.unraisablehook = id
try:
    gk.compile(artifacts.dense(), progress=lambda stage: stage == "fusing" and progress(stage))
except KeyboardInterrupt:
    print(signal.getsignal(signal.SIGINT) is signal.default_int_handler)
"""
    assert run_script(script) == ["True"]
