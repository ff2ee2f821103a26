"""Control flow, lists, errors and threads in compiled code."""

import gc
import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from graphkiln import errors
from graphkiln.dialects.prim import lists, scalars
from graphkiln.ir import DYNAMIC, TensorType
from graphkiln.ir.types import F32, I32, I64, STRING
from graphkiln.runtime.executable import ArgumentMismatch
from support.programs import assert_agrees, build, on_cpu, type_of

VECTOR = np.arange(5, dtype=np.float32)


def count(n):
    return np.array(n, np.int32)


def repeat(b, times, initial, step):
    """`step(i, *values)` gives the next values."""
    start = [b.constant(0, I32), *initial]
    return b.while_loop(start, lambda v: b.lt(v[0], times), lambda v: [b.add(v[0], 1), *step(*v)])[1:]


def test_carried_values_may_trade_places_and_change_extent():
    def body(b, n, x, y):
        return repeat(
            b,
            n,
            [x, y, x],
            lambda _, p, q, r: [q, b.reshape(b.reshape(p, (1, *p.shape)), p.shape), b.concat([r, p], 0)],
        )

    other = np.ones(300, np.float32)
    assert_agrees(build(body, count(0), VECTOR, other), *([count(n), VECTOR, other] for n in (3, 0, 8, 1)))


def test_a_value_from_outside_a_loop_outlasts_it():
    def body(b, n, x):
        outside = b.apply(scalars.EXP, x)

        def step(_, total):
            inner = repeat(b, n, [b.scan(b.add(total, outside), 0)], lambda _, y: [b.scan(b.mul(y, 0.5), 0, "max")])
            return [b.scan(inner[0], 0, "min")]

        return repeat(b, n, [x], step)

    assert_agrees(build(body, count(0), VECTOR), [count(3), VECTOR], tolerance=1e-6)


def test_branches_give_different_extents():
    function = build(
        lambda b, n, x: b.case(n, [lambda: [x], lambda: [b.concat([x, x], 0)], lambda: [b.mul(x, x)]]), count(0), VECTOR
    )
    assert_agrees(function, *([count(n), VECTOR] for n in (0, 1, 2, 9, -1)))


def test_a_list_that_is_read_again_is_not_changed_in_place():
    def stack(b, items):
        return b.emit(lists.LIST_STACK, items, shape=(5,), dtype=F32)

    def body(b, n, x):
        empty = b.emit(lists.LIST_NEW, element=TensorType((5,), F32), length=6)
        first = b.emit(lists.LIST_SET, empty, x, index=5)

        def step(i, items, older):
            return [b.emit(lists.LIST_SET, items, b.add(x, b.cast(i, F32)), index=b.as_dim(i)), items]

        filled, older = repeat(b, n, [first, first], step)
        return [stack(b, items) for items in (empty, first, filled, older, b.emit(lists.LIST_RESIZE, filled, length=8))]

    assert_agrees(build(body, count(0), VECTOR), *([count(n), VECTOR] for n in (4, 0, 2)))


def test_a_list_element_of_the_wrong_shape_is_an_error():
    def body(b, x):
        return b.emit(lists.LIST_GET, b.emit(lists.LIST_SPLIT, x), index=1, shape=(3,), dtype=F32)

    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    executable = assert_agrees(build(body, type_of(x, (0, 1))), [x])
    with pytest.raises(errors.InvalidArgumentError, match="shapes of a tensor list"):
        executable.run(x.reshape(3, 2))


def test_strings_go_round_a_loop_on_the_host():
    words = np.array([b"a", b"bc"], object)

    def body(b, n, x):
        return repeat(b, n, [x, b.constant(words, STRING)], lambda _, p, q: [b.concat([q, p], 0), p])

    assert_agrees(build(body, count(0), type_of(words, [0])), [count(3), words], [count(0), words[:1]])


def test_a_failed_check_names_the_first_bad_element_and_the_next_call_works():
    def body(b, x):
        b.check(b.lt(x, 3), "x[", b.iota(x.shape), "] = ", x, " of ", x.shape, error=errors.OutOfRangeError)
        return x

    executable = on_cpu(build(body, type_of(VECTOR, [0])))
    with pytest.raises(errors.OutOfRangeError, match=r"x\[3\] = 3.5 of \[5\]"):
        executable.run(VECTOR + 0.5)
    assert executable.run(VECTOR[:2])[0].tolist() == [0, 1]


@pytest.mark.parametrize("extent", [1 << 23, 1 << 32])
def test_a_size_from_data_cannot_overflow(extent):
    def body(b, n):
        size = b.require_extent(b.as_dim(n))
        return b.full((size, size), 1, F32)

    with pytest.raises(errors.ResourceExhaustedError):
        on_cpu(build(body, TensorType((), I64))).run(np.array(extent))


def test_a_loop_can_be_cancelled():
    executable = on_cpu(build(lambda b, x: b.while_loop([x], lambda v: b.eq(v[0], 0), lambda v: v), count(0)))
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(executable.run, count(0))
        while not running.done():
            executable.cancel()
            time.sleep(0.001)
    assert isinstance(running.exception(), errors.CancelledError)
    assert executable.run(count(4))[0] == 4


def test_denormals_are_flushed_by_every_thread_but_not_for_the_caller():
    seen = []

    def bind_host(call):
        return lambda x: seen.append(np.float32(1e-30) * np.float32(1e-10)) or [x]

    x = np.full(1 << 20, 1e-30, np.float32)
    function = build(lambda b, x: b.mul(b.host("probe", [x], [x.type])[0], 1e-10), x)
    assert not on_cpu(function, bind_host).run(x)[0].view(np.int32).any()
    assert seen[0].view(np.int32) and (np.float32(1e-30) * np.float32(1e-10)).view(np.int32)


def test_a_host_result_of_the_wrong_shape_is_refused():
    function = build(lambda b, x: b.host("f", [x], [TensorType((DYNAMIC, 2), F32)]), VECTOR)
    with pytest.raises(errors.InvalidArgumentError, match=r"shape \[\?,2\], got \[5\]"):
        on_cpu(function, lambda call: lambda x: [x]).run(VECTOR)


def test_only_exact_arrays_reach_native_code():
    executable = on_cpu(build(lambda b, x: b.add(x, 1), VECTOR))
    misaligned = np.frombuffer(bytes(21), np.float32, offset=1)
    for wrong in (
        VECTOR[::-1],
        VECTOR[:4],
        VECTOR[None],
        VECTOR.astype(">f4"),
        VECTOR.astype(int),
        misaligned,
        [1.0] * 5,
    ):
        with pytest.raises(ArgumentMismatch):
            executable.run(wrong)
    with pytest.raises(ArgumentMismatch):
        executable.run()


@pytest.mark.parametrize("size", [5, 100_000])
def test_results_outlive_later_calls_and_the_executable(size):
    x = np.arange(size, dtype=np.float32)
    executable = on_cpu(build(lambda b, x: [b.add(x, 1)] * 2 + [x], x))
    references = sys.getrefcount(x), sys.getrefcount(x.dtype)
    for _ in range(50):
        executable.run(x)
    assert references == (sys.getrefcount(x), sys.getrefcount(x.dtype))
    first, second, same = executable.run(x)
    executable.run(-x)
    del executable
    gc.collect()
    second[:] = same[:] = -1
    assert np.array_equal(first, np.arange(size) + 1)
    assert x[0] == 0


def _product():
    weights = np.random.default_rng(0).integers(-3, 3, (256, 256)).astype(np.float32)
    rows = np.ones((1, 256), np.float32)
    return weights, on_cpu(build(lambda b, x: b.matmul(x, b.constant(weights)), type_of(rows, [0])), threads=5)


def test_a_dropped_result_is_reused_and_a_kept_one_is_not():
    x = np.arange(1 << 16, dtype=np.float32)
    executable = on_cpu(build(lambda b, x: b.add(x, 1), type_of(x, [0])))
    (kept,) = executable.run(x)
    (dropped,) = executable.run(2 * x)
    address = dropped.ctypes.data
    del dropped
    in_its_place = np.zeros_like(x)
    (short,) = executable.run(x[:8000])  # it must not keep all that memory alive
    (again,) = executable.run(3 * x)
    assert again.ctypes.data == address not in (short.ctypes.data, in_its_place.ctypes.data)
    del executable
    gc.collect()
    for got, want in ((kept, x + 1), (short, x[:8000] + 1), (again, 3 * x + 1)):
        np.testing.assert_array_equal(got, want)


def test_many_threads_share_an_executable_and_the_pool():
    weights, executable = _product()
    start = threading.Barrier(8)

    def caller(seed):
        numbers = np.random.default_rng(seed)
        start.wait()
        for _ in range(100):
            x = numbers.integers(-3, 3, (numbers.integers(90), 256)).astype(np.float32)
            assert np.array_equal(executable.run(x)[0], np.einsum("ik,kj", x, weights))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(caller, range(8)))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_starts_workers_of_its_own():
    weights, executable = _product()
    x = np.ones((200, 256), np.float32)
    executable.run(x)
    if not (child := os.fork()):
        os._exit(int((executable.run(x)[0] != weights.sum(0)).any()))
    assert os.waitpid(child, 0)[1] == 0


def test_an_unknown_processor_setting_lists_the_known_ones(monkeypatch):
    monkeypatch.setenv("GRAPHKILN_CPU", "avx9")
    with pytest.raises(errors.InvalidArgumentError, match=r"baseline or aarch64; got 'avx9'"):
        on_cpu(build(lambda b, x: b.neg(x), np.float32([1])))
