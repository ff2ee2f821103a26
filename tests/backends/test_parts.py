"""A module that is compiled in parts, on several threads."""

import sys
import threading

import numpy as np
import pytest

import graphkiln as gk
from graphkiln import ops
from graphkiln.backends.cpu import compile as backend
from graphkiln.runtime.native.toolchain import Machine

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only ELF objects are linked together")

X = np.random.default_rng(0).standard_normal((1, 6, 5, 20), np.float32)


@pytest.fixture(scope="module")
def graph():
    """Its kernels share tiles and a row of zeros that grows, and call the C library."""

    def layers(x):
        for depth, filters in [(20, 24), (24, 70), (70, 24)]:
            weights = np.random.default_rng(depth).standard_normal((3, 3, depth, filters), np.float32) / 20
            x = ops.math.atan2(ops.nn.conv2d(x, weights, 1, "SAME"), 2.0)
        return ops.nn.softmax(x)

    return gk.function(layers).get_concrete_function(X).as_graph_def()


@pytest.fixture
def in_parts(monkeypatch):
    monkeypatch.setattr(backend, "_LINES_IN_A_PART", 1)
    monkeypatch.setattr(backend, "usable_cores", lambda: 4)


def test_parts_give_the_numbers_of_the_whole(graph, monkeypatch):
    results, exports = [], []
    for lines in (1, 1 << 30):
        monkeypatch.setattr(backend, "_LINES_IN_A_PART", lines)
        results.append((model := gk.compile(graph))(X))
        exports.append(len(model._executable.program.code.exports))
    assert exports[0] > exports[1]
    np.testing.assert_array_equal(*results)


def test_the_code_does_not_depend_on_the_threads(graph, in_parts):
    alone, together = (gk.compile(graph, threads=threads)._executable.program.code for threads in (1, 4))
    assert alone == together


def test_it_compiles_where_no_thread_can_start(graph, in_parts, monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    np.testing.assert_allclose(gk.compile(graph)(X), gk.compile(graph, target="reference")(X), atol=1e-5)


def test_a_helpers_error_is_raised_and_nothing_is_left_behind(graph, in_parts, monkeypatch):
    real, interval, has_failed = Machine.object_code, sys.getswitchinterval(), threading.Event()

    def object_code(machine, text, **options):
        if threading.current_thread().name == "graphkiln-llvm":
            has_failed.set()
            raise gk.errors.InternalError("refused")
        assert not options or has_failed.wait(60)
        return real(machine, text, **options)

    monkeypatch.setattr(Machine, "object_code", object_code)
    with pytest.raises(gk.errors.InternalError, match="refused"):
        gk.compile(graph)
    assert "graphkiln-llvm" not in [thread.name for thread in threading.enumerate()]
    assert sys.getswitchinterval() == interval
