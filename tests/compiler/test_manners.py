"""A model shares its process politely. Tests that need a process to themselves run a script."""

import importlib.util
import os
import pickle
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

import graphkiln as gk
from graphkiln.runtime.cores import quota
from support import artifacts
from support.graph_builder import Graph, endless_loop

PRELUDE = """
import gc, os, signal, sys, threading, time
import numpy as np
import graphkiln as gk
from support import artifacts
from support.graph_builder import Graph, endless_loop
X = np.ones((20000, 3), np.float32)
"""
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def run(script, first="", **settings):
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])} | settings
    return subprocess.check_output(
        [sys.executable, "-c", first + PRELUDE + script], env=environment, text=True, timeout=120
    ).split()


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
    assert run(script) == ["0"] * 21


@on_linux
def test_threads_are_as_many_as_asked_and_go_with_the_model_and_its_code():
    script = """
def threads():
    time.sleep(0.02)  # a joined thread may still be listed
    return len(os.listdir("/proc/self/task"))
def code():
    return sum(line.split()[1:6:4] == ["r-xp"] for line in open("/proc/self/maps"))
gk.compile(artifacts.dense())
gc.collect()
before = threads(), code()
for count in (1, 3):
    model = gk.compile(artifacts.dense(), threads=count)
    model(X)
    print(threads() - before[0], code() > before[1])
    del model
    gc.collect()
    print((threads(), code()) == before)
"""
    assert run(script) == ["0", "True", "True", "2", "True", "True"]


def test_a_child_forked_while_another_thread_compiles_can_compile():
    script = """
compiling = threading.Event()
def progress(stage):
    if stage == "fusing":
        compiling.set()
        time.sleep(0.2)
threading.Thread(target=gk.compile, args=[artifacts.dense()], kwargs={"progress": progress}).start()
compiling.wait()
if not (child := os.fork()):
    signal.alarm(60)
    os._exit(int(gk.compile(artifacts.dense())(X)[0, 0]))
print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
"""
    assert run(script, PYTHONWARNINGS="ignore") == ["15"]


def test_models_may_be_dropped_while_others_run():
    model, x, done = gk.compile(artifacts.dense(), threads=3), np.ones((20000, 3), np.float32), threading.Event()
    content = pickle.dumps(model)

    def drop_models():
        for _ in range(20):
            pickle.loads(content)(x)
        done.set()

    threading.Thread(target=drop_models).start()
    while not done.wait(0):
        assert (model(x) == artifacts.WEIGHTS.sum(0)).all()


@pytest.mark.parametrize(
    ("membership", "files", "cores"),
    [
        ("0::/a/b\n", {"a/cpu.max": "150000 100000\n", "a/b/cpu.max": "max 100000\n"}, 1.5),
        ("0::/outside/the/container\n", {"cpu.max": "400000 100000\n"}, 4),
        (
            "5:memory:/x\n4:cpu,cpuacct:/x\n",
            {"cpu,cpuacct/cpu.cfs_quota_us": "50", "cpu,cpuacct/cpu.cfs_period_us": "25"},
            2,
        ),
        ("4:cpu:/\n", {"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, float("inf")),
        ("", {}, float("inf")),
    ],
)
def test_a_containers_quota_is_found(tmp_path, membership, files, cores):
    for name, content in {"cgroup": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    assert quota(tmp_path / "cgroup", tmp_path) == cores


def test_the_floating_point_mode_is_the_callers_after_an_error():
    g = Graph()
    g.op("GatherV2", g.const([1, 2]), g.placeholder("i", [], np.int32), g.const(0, np.int32))
    with pytest.raises(gk.errors.InvalidArgumentError):
        gk.compile(g.proto)(5)
    assert np.float32(1e-38) / np.float32(100) > 0


@pytest.mark.parametrize("order", [1, -1], ids=["after", "before"])
@pytest.mark.parametrize(
    ("name", "use"),
    [
        pytest.param("tensorflow", "float(other.reduce_sum(X))", marks=pytest.mark.oracle),
        ("torch", "float(other.from_numpy(X).sum())"),
        ("numba", "float(other.njit(lambda x: x.sum())(X))"),
    ],
)
def test_beside_another_library(name, use, order):
    if importlib.util.find_spec(name) is None:
        pytest.skip(f"{name} is not installed")
    steps = [f"import {name} as other; print({use})", "print(gk.compile(artifacts.dense())(X)[:, 0].sum() / 5)"][
        ::order
    ]
    first = f"import {name}\n" if order == 1 else ""
    assert run("\n".join(steps * 2), first=first) == ["60000.0"] * 4


@pytest.mark.long
def test_a_child_forked_while_another_thread_looks_up_a_table_can_use_it():
    script = """
from graphkiln.ir.types import I64
g = Graph()
table = g.op("MutableHashTableV2", key_dtype=I64, value_dtype=I64, shared_name="table")
keys = g.placeholder("keys", [None], np.int64)
insert = g.op("LookupTableInsertV2", table, keys, keys)
g.op("LookupTableFindV2", table, keys, g.const(-1, np.int64), after=[insert], name="y")
model = gk.compile(g.proto, outputs=["y"])
def look_up():
    while True:
        model(np.arange(200_000))
threading.Thread(target=look_up, daemon=True).start()
for _ in range(12):
    time.sleep(0.013)
    if not (child := os.fork()):
        signal.alarm(5)
        os._exit(int(model([7])[0]))
    print(status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    if status != 7:
        break
"""
    assert run(script, PYTHONWARNINGS="ignore") == ["7"] * 12


@pytest.mark.long
def test_a_thread_that_outlives_the_main_one_can_compile(tmp_path):
    script = """
content = artifacts.dense().SerializeToString()
def work():
    threading.main_thread().join()
    for _ in range(2):
        print(int(gk.compile(content + padding)(X)[0, 0]))
padding = b"\\xfa\\x7f\\x80\\x80\\x80\\x05" + bytes(10 << 20)  # an unknown field, so that hashing wants threads
threading.Thread(target=work).start()
"""
    assert run(script, GRAPHKILN_CACHE_DIR=str(tmp_path / "cache"), GRAPHKILN_CACHE_MIB="100") == ["15", "15"]


def test_a_run_in_the_style_of_a_session_is_told_what_to_write():
    model = gk.compile(artifacts.dense())
    for fetches in (None, ["y:0"]):
        with pytest.raises(gk.errors.InvalidArgumentError, match=r"no fetches: write model.run\(feeds\)"):
            model.run(fetches, {"x": np.ones((1, 3))})


@pytest.mark.long
def test_more_threads_than_a_word_can_count():
    assert run("print(int(gk.compile(artifacts.dense(), threads=2**70)(X[:1])[0, 0]))") == ["15"]


@pytest.mark.oracle
def test_one_tensorflow_tensor_is_one_name():
    tf = pytest.importorskip("tensorflow").compat.v1
    with tf.Graph().as_default() as graph:
        x = tf.placeholder(tf.float32, [2])
        assert gk.compile(graph, x, x * 2)([1, 2]).tolist() == [2, 4]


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
    assert run(script) == ["True"]
