"""The host's side of a GPU run: control flow, errors, host calls, memory, graphs and threads."""

import gc
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import graphkiln as gk
from graphkiln import errors
from graphkiln.backends.ptx.loading import driver_of
from graphkiln.dialects.prim import scalars
from graphkiln.ir.types import I32
from graphkiln.runtime.cuda import loops, plan
from graphkiln.runtime.deadlines import deadline_in
from graphkiln.runtime.ptx_sim import Simulator
from support.engines import together
from support.gpu import assert_agrees, on_gpu, steps_of
from support.gpu_programs import normal, softmax
from support.graph_builder import Graph
from support.programs import build, type_of


class Recorder:
    """A driver that notes the name of each method called."""

    def __init__(self, driver):
        self._driver, self.calls = driver, []

    def __getattr__(self, name):
        found = getattr(self._driver, name)
        return (lambda *arguments: self.calls.append(name) or found(*arguments)) if callable(found) else found


def two_kernels(b, x):
    return b.scan(softmax(b, b.mul(x, b.constant(np.arange(8, dtype=np.float32)))), 0)


def test_a_loop_whose_value_grows_with_a_branch_inside(driver):
    def body(b, n, x):
        def step(carried):
            n, x = carried
            branches = [lambda: [b.concat([x, x], 0)], lambda: [b.add(x, 1)]]
            return [b.sub(n, 1), *b.case(b.apply(scalars.FLOOR_MOD, n, 2), branches)]

        return b.while_loop([n, x], lambda carried: b.gt(carried[0], 0), step)

    calls = [[np.array(n, np.int32), *normal((3,))] for n in (0, 5, 1, 5, 5)]
    assert_agrees(driver, build(body, *calls[0]), *calls)


def test_the_first_failure_is_raised_with_its_details_and_the_next_call_is_clean(driver):
    def body(b, x, y):
        b.check(b.lt(x, 5), "x[", b.iota(x.shape), "] is ", x, " in ", x.shape)
        b.check(b.lt(y, 5), "y has ", y, error=errors.OutOfRangeError)
        b.require_equal(x.shape[0], y.shape[0], "the lengths differ")
        return b.neg(x)

    good, fine = np.zeros(2000, np.int32), np.zeros(2000, np.float32)
    bad, wrong = good.copy(), fine + np.float32(7.5)
    bad[[1500, 700]] = 8, 9
    executable = on_gpu(build(body, type_of(good, [0]), type_of(fine, [0])), driver)
    for _ in range(3):  # the later rounds replay graphs
        for y in (wrong, fine[:3]):
            with pytest.raises(errors.InvalidArgumentError, match=r"x\[700\] is 9 in \[2000\]"):
                executable.run(bad, y)
        with pytest.raises(errors.OutOfRangeError, match=r"y has 7\.5"):
            executable.run(good, wrong)
        with pytest.raises(errors.InvalidArgumentError, match="the lengths differ"):
            executable.run(good, fine[:3])
        assert not executable.run(good, fine)[0].any()


def test_more_extents_than_a_kernel_takes_parameters(driver):
    def body(b, x):
        extents = [x.shape[0] + n for n in range(520)]
        b.check(b.lt(x, 5), x, " of ", tuple(extents))
        return b.dims(extents, I32)

    x = np.arange(3, dtype=np.int32)
    executable = assert_agrees(driver, build(body, type_of(x, [0])), [x])
    with pytest.raises(errors.InvalidArgumentError, match=rf"^6 of \[{','.join(map(str, range(3, 523)))}\]"):
        executable.run(x * 3)


def test_a_callback_has_explicit_transfers_and_never_runs_after_a_failure(target):
    g, seen = Graph(), []
    picked = g.op("GatherV2", g.const([1, 2, 3]), g.placeholder("i", [2], np.int32), g.const(0, np.int32))
    doubled = g.py_func(lambda x: seen.append(x) or x * 2, [picked], [np.float32], name="double")
    g.op("Neg", g.op("Reshape", doubled, g.const([2], np.int32)), name="out")
    model = gk.compile(g.proto, outputs=["out"], target=target, py_funcs=g.py_funcs)
    assert model([2, 0]).tolist() == [-6, -2]
    with pytest.raises(errors.InvalidArgumentError, match=r"indices\[1\] = 3 is not in \[0, 3\)"):
        model([0, 3])
    assert len(seen) == 1
    words = [line.split()[0] for line in model.ir("plan").splitlines()]
    assert words[words.index("host") - 1] == "download" and "upload" in words[words.index("host") :]
    assert "host py_func  # node 'double' (PyFunc)" in model.ir("plan")


def transfers_of(driver, monkeypatch):
    """The sizes of the arrays that the driver uploads or downloads from now on."""
    sizes, upload, download = [], driver.upload, driver.download
    monkeypatch.setattr(driver, "upload", lambda *given: sizes.append(given[2].size) or upload(*given))
    monkeypatch.setattr(driver, "download", lambda *given: sizes.append(given[1].size) or download(*given))
    return sizes


def test_variables_stay_on_the_device_until_the_host_reads_them(target, monkeypatch):
    g = Graph()
    v = g.resource_variable("v", np.zeros(5))
    g.op("ResourceScatterAdd", v, g.placeholder("at", [2], np.int32), g.const(1), name="add")
    g.op("Sum", g.read(v, after=["add"]), g.const(0, np.int32), name="out")
    model = gk.compile(g.proto, outputs=["out"], init=["v/init"], target=target)
    sizes = transfers_of(model._executable.driver, monkeypatch)
    assert [model([1, 4]) for _ in range(3)] == [2, 4, 6]
    with pytest.raises(errors.InvalidArgumentError, match=r"indices\[1\] = 5 is not in"):
        model([0, 5])
    assert sizes == [2, 1] * 3 + [2]
    copy = pickle.loads(pickle.dumps(model))
    assert (copy([0, 0]), model([0, 0]), model([2, 2])) == (8, 8, 10)


def test_a_sessions_functions_and_threads_share_variables_on_the_device(target):
    g = Graph()
    v = g.resource_variable("v", np.zeros(3), shape=[None])
    add, value = g.op("AssignAddVariableOp", v, g.const(np.ones(3))), g.read(v)
    with gk.Session(g.proto, target=target) as session:
        with pytest.raises(errors.FailedPreconditionError, match="Could not find variable v"):
            session.run(add)
        session.run("v/init")
        calls = [lambda fetch=fetch: [session.run(fetch) for _ in range(10)] for fetch in (add, add, add, value)]
        assert all(seen.min() == seen.max() for seen in together(*calls)[-1])
        assert session.run(value).tolist() == [30] * 3


def test_a_traced_step_shares_its_variables_with_python_and_the_cpu(target, monkeypatch):
    total, rate = gk.Variable(np.zeros(5, np.float32)), gk.Variable(np.ones(5, np.float32))
    step, on_cpu = (gk.function(lambda x: total.assign_add(rate * x)[0], target=where) for where in (target, "cpu"))
    x = np.array(1, np.float32)
    step(x)
    sizes = transfers_of(driver_of(target), monkeypatch)
    assert [step(x) for _ in range(9)] == list(range(2, 11))
    assert sizes == [1] * 18
    before = total.numpy()
    rate.assign(np.full(5, 2, np.float32))
    assert (step(x), on_cpu(x), step(x), before.tolist()) == (12, 14, 16, [10] * 5)


def test_a_repeated_call_is_one_upload_one_graph_and_one_download(driver):
    recorder, calls = (
        Recorder(driver),
        [normal((rows, 8), seed=seed) for seed, rows in enumerate([4, 4, 9, 4, 9, 9, 4, 4])],
    )
    executable = assert_agrees(recorder, build(two_kernels, type_of(calls[0][0], [0])), *calls, tolerance=1e-6)
    recorder.calls.clear()
    np.testing.assert_allclose(executable.run(calls[0][0] * 0)[0], np.arange(1, 5)[:, None] * np.full(8, 1 / 8))
    assert recorder.calls == ["upload", "run", "download"]


def test_a_loop_with_a_counter_never_waits_for_the_device(driver):
    def body(b, x):
        def step(carried):
            i, total = carried
            return [b.add(i, 1), b.add(b.mul(total, 0.5), b.slice_axis(x, 0, b.as_dim(i), 1))]

        limit = b.dims(x.shape[0], I32)
        return b.while_loop([b.constant(0, I32), b.full((1, 8), 0, x.dtype)], lambda both: b.lt(both[0], limit), step)

    calls = [normal((rows, 8)) for rows in (5, 0, 2)]
    executable = assert_agrees(driver, build(body, type_of(calls[0][0], [0])), *calls)
    assert not steps_of(executable, plan.ReadScalar)


def counting_up(b, x, limit, is_count_used=False):
    """It gives the count of its trips, fails at 100, and never ends if x is very negative."""

    def step(carried):
        count, x = carried
        b.check(b.lt(x, 100), "reached ", x)
        return [b.add(count, 1), b.add(x, b.cast(count, x.dtype) if is_count_used else 1)]

    return b.while_loop([b.constant(0, I32), x], lambda carried: b.lt(carried[1], limit), step)


@pytest.mark.parametrize("is_count_used", [False, True])
def test_a_loop_that_tests_data_waits_once_for_all_its_trips(driver, is_count_used, monkeypatch):
    monkeypatch.setattr(loops, "_SECONDS_IN_A_RUN", 1e3)
    calls = [[np.array(x, np.float32), np.array(20, np.float32)] for x in (0, 20, 19, -5, 3.5)]
    function, recorder = build(lambda b, *given: counting_up(b, *given, is_count_used), *calls[0]), Recorder(driver)
    executable = assert_agrees(recorder, function, *calls)
    recorder.calls.clear()
    count, _ = executable.run(*calls[0])
    assert count == (7 if is_count_used else 20)
    if driver.has_loops:
        assert (recorder.calls.count("run"), recorder.calls.count("download")) == (1, 3)


def test_a_failed_check_or_a_deadline_ends_a_loop_on_the_device(driver):
    zero, endless = np.array(0, np.float32), np.array(np.inf, np.float32)
    executable = on_gpu(build(counting_up, zero, zero), driver)
    with pytest.raises(errors.InvalidArgumentError, match="reached 100"):
        executable.run(np.array(80, np.float32), endless)
    with pytest.raises(errors.DeadlineExceededError), deadline_in(0.1):
        executable.run(np.array(-np.inf, np.float32), endless)
    assert executable.run(zero, np.array(9, np.float32)) == [9, 9]


def test_threads_share_one_model(driver):
    inputs = [normal((4 + seed % 3, 8), seed=seed)[0] for seed in range(24)]
    executable = on_gpu(build(two_kernels, type_of(inputs[0], [0])), driver)
    wanted = [executable.run(x)[0] for x in inputs]
    with ThreadPoolExecutor(4) as pool:
        for (got,), want in zip(pool.map(executable.run, inputs), wanted, strict=True):
            np.testing.assert_array_equal(got, want)


def test_a_dropped_model_frees_its_device_memory():
    simulator, (x,) = Simulator(), normal((4, 8))
    executable = on_gpu(build(two_kernels, type_of(x, [0])), simulator)
    executable.run(x)
    assert simulator.allocated_bytes
    del executable
    gc.collect()
    assert not simulator.allocated_bytes


def test_too_little_memory_is_an_error_that_the_model_survives(driver):
    function = build(lambda b, n: b.full([b.require_extent(b.as_dim(n))] * 3, 1, I32), np.array(0, np.int64))
    executable = on_gpu(function, driver)
    with pytest.raises(errors.ResourceExhaustedError, match=f"cannot allocate .* {driver.device.name}"):
        executable.run(np.array(2**22, np.int64))  # whose cube does not fit in 64 bits
    assert executable.run(np.array(2, np.int64))[0].sum() == 8
