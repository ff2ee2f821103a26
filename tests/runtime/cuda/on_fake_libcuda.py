"""Our calls, through NVIDIA's real bindings, into a stand-in for libcuda. test_nvidia_driver.py runs these."""

import contextlib
import gc
import os
import threading

import numpy as np
import pytest
from cuda.bindings import driver

import graphkiln as gk
from graphkiln import errors
from graphkiln.ir.types import BF16
from graphkiln.runtime.cuda import nvidia
from graphkiln.runtime.cuda.driver import Device
from support.fake_libcuda import GLOBAL_MODE, NO_DEVICE, FakeCuda
from support.gpu import find_ptxas, on_gpu
from support.graph_builder import Graph
from support.programs import build
from support.ptx import kernel_text, launch

ADD = kernel_text(
    """mov.u32 %r1, %ctaid.y; mad.lo.u32 %r1, %r1, 32, %r0; mad.wide.u32 %rd2, %r1, 8, %rd0;
    ld.u64 %rd3, [%rd2]; add.u64 %rd3, %rd3, %rd1; st.u64 [%rd2], %rd3;""",
    pointers=2,
    target=80,
)
ONE, WARP = (1, 1, 1), (32, 1, 1)


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return FakeCuda(tmp_path_factory.mktemp("libcuda"))


@pytest.fixture
def fake(library):
    nvidia._open.cache_clear()
    library.objects.clear()
    library.calls.clear()
    yield library
    gc.collect()
    assert (library.crashes, library.thread.contexts, library.thread.mode) == ([], [], GLOBAL_MODE)


@pytest.fixture
def gpu(fake):
    return nvidia.open_device()


@pytest.mark.parametrize(
    ("setting", "value", "message"),
    [
        ("init_status", NO_DEVICE, "finds no GPU"),
        ("device_count", 0, "finds no GPU"),
        ("init_status", 803, r"does not start: words from the driver \(CUDA_ERROR_SYSTEM_DRIVER_MISMATCH\)"),
        ("capability", 70, "the Fake GPU is too old: it is sm_70, and graphkiln needs sm_75"),
    ],
)
def test_a_machine_that_will_not_do(fake, monkeypatch, setting, value, message):
    monkeypatch.setattr(fake, setting, value)
    with pytest.raises(errors.FailedPreconditionError, match=message):
        nvidia.open_device()


def test_the_device_is_described_and_opened_once(gpu):
    assert gpu.device == Device("Fake GPU", 80, 108, 163 << 10, 64 << 20)
    assert nvidia.open_device(0) is gpu
    with pytest.raises(errors.InvalidArgumentError, match="no GPU number 1"):
        nvidia.open_device(1)


@pytest.mark.parametrize("size", [40 << 20, 1 << 70])
def test_too_little_memory(gpu, size):
    held = gpu.allocate(32 << 20)
    with pytest.raises(errors.ResourceExhaustedError, match=f"{size:,} bytes are needed, and 33,554,432 of 67,108,864"):
        gpu.allocate(size)
    gpu.free(held)


def test_bad_ptx_is_reported_with_the_drivers_log(gpu):
    with pytest.raises(errors.InternalError, match=r"(?s)CUDA_ERROR_INVALID_PTX.*nonsense"):
        gpu.load_module(kernel_text("nonsense;", target=80))


def test_a_launch_from_a_new_thread(gpu):
    module, found = gpu.load_module(ADD), []
    thread = threading.Thread(target=lambda: found.extend(launch(gpu, module, "k", [np.arange(64), -5], grid=(1, 2))))
    thread.start()
    thread.join()
    assert np.array_equal(found, [np.arange(64) - 5])


def test_a_smaller_request_for_shared_memory_leaves_a_larger_one_standing(gpu):
    module, values = gpu.load_module(ADD), np.zeros(32, np.int64)
    kernels, address = [gpu.kernel(module, "k", size) for size in (100 << 10, 64)], gpu.allocate(values.nbytes)
    gpu.fill(0, address, 0, values.nbytes)
    for kernel in kernels:
        gpu.launch(0, kernel, ONE, WARP, [address, np.int64(1)])
    gpu.download(0, values, address)
    gpu.free(address)
    assert set(values) == {2}


@pytest.mark.parametrize(
    "array", [np.array(7), np.array([7]), np.array(1.5, BF16.numpy), np.frombuffer(b"read-only!", np.float16)]
)
def test_any_array_travels_both_ways(gpu, array):
    found, address = np.empty_like(array), gpu.allocate(array.nbytes)
    gpu.upload(0, address, array)
    gpu.download(0, found, address)
    gpu.free(address)
    assert found.tobytes() == array.tobytes()


def test_shared_memory_needs_an_opt_in_that_the_card_can_meet(gpu):
    module = gpu.load_module(ADD)
    with pytest.raises(errors.InternalError, match=r"cuLaunchKernel .*INVALID_VALUE"):
        gpu.launch(0, gpu.kernel(module, "k", 0)._replace(shared_bytes=49 << 10), ONE, WARP, [0, 0])
    with pytest.raises(errors.InternalError, match=r"cuFuncSetAttribute .*INVALID_VALUE"):
        gpu.kernel(module, "k", 164 << 10)


def test_a_block_cannot_have_more_registers_than_a_multiprocessor(gpu):
    find_ptxas()
    loads = [f"ld.volatile.u32 %v{n}, [%rd0];" for n in range(80)]
    stores = [f"st.volatile.u32 [%rd0], %v{n};" for n in range(80)]
    module = gpu.load_module(kernel_text("".join([".reg .b32 %v<80>;", *loads, *stores]), target=80))
    launch(gpu, module, "k", [np.zeros(1)], block=512)
    with pytest.raises(errors.InternalError, match="LAUNCH_OUT_OF_RESOURCES"):
        gpu.launch(0, gpu.kernel(module, "k", 0), ONE, (1024, 1, 1), [0])


def test_graphs_copies_and_events_leave_nothing_behind(fake, gpu):
    stream, module, values = gpu.create_stream(), gpu.load_module(ADD), np.arange(32)
    kernel, (a, b, garbage) = gpu.kernel(module, "k", 0), (gpu.allocate(256) for _ in range(3))

    def work():
        gpu.launch(stream, kernel, ONE, WARP, [a, 100])
        gpu.free(garbage)  # as a finalizer might, at any time
        gpu.fill(stream, b, 255, 256)
        gpu.copy(stream, b + 8, a, 16)

    gpu.upload(stream, a, values)
    with pytest.raises(ZeroDivisionError):
        gpu.capture(stream, lambda: 1 / 0)
    graph = gpu.capture(stream, work)
    gpu.replay(stream, graph)
    gpu.replay(stream, graph)
    gpu.wait_for(stream, 1)
    gpu.download(stream, values, b)
    assert (values[:4].tolist(), fake.last_wait) == ([-1, 200, 201, -1], (stream, 1))
    gpu.destroy_graph(graph)
    gpu.unload_module(module)
    gpu.destroy_stream(stream)
    gpu.free(a)
    gpu.free(b)
    assert (fake.objects, fake.simulator.allocated_bytes) == ({}, 0)


def lookup_model():
    g, weights = Graph(), np.arange(12, dtype=np.float32).reshape(3, 4)
    rows = g.op("GatherV2", g.const(np.eye(3)), g.placeholder("ids", [None], np.int32), g.const(0, np.int32))
    return gk.compile(g.proto, outputs=[g.op("MatMul", rows, g.const(weights))], target="cuda"), weights


def test_a_whole_model(fake):
    model, weights = lookup_model()
    for ids in ([2, 0], [1, 1], [0, 1], [2]):  # the same shape again is replayed as a graph
        assert np.array_equal(model(ids), weights[ids])
    with pytest.raises(errors.InvalidArgumentError, match=r"indices\[1\] = 3 is not in"):
        model([0, 3])
    assert fake.calls["cuGraphLaunch"]
    del model
    gc.collect()
    assert (fake.objects, fake.simulator.allocated_bytes) == ({}, 0)


@pytest.mark.parametrize(
    ("version", "links", "is_on_device"), [(12040, True, True), (12020, False, False), (13000, False, False)]
)
def test_a_loop_is_a_conditional_node_if_the_driver_allows(fake, monkeypatch, version, links, is_on_device):
    def halve(b, x):
        return b.while_loop([x], lambda carried: b.gt(carried[0], 1), lambda carried: [b.mul(carried[0], 0.5)])

    monkeypatch.setattr(fake, "version", version)
    monkeypatch.setattr(fake.simulator, "has_loops", links)
    x, held = np.array(3 * 2**20, np.float32), fake.simulator.allocated_bytes
    assert on_gpu(build(halve, x), nvidia.open_device()).run(x) == [0.75]
    assert (fake.calls["cuMemcpyDtoHAsync"], fake.calls["cuGraphAddNode"]) == ((6, 1) if is_on_device else (24, 0))
    gc.collect()
    assert (fake.objects, fake.simulator.allocated_bytes) == ({}, held)


def test_another_librarys_wait_for_the_device_costs_only_the_capture(fake, monkeypatch):
    (model, weights), launch_kernel = lookup_model(), fake.simulator.launch

    def launch_and_wait(*arguments):
        launch_kernel(*arguments)
        driver.cuCtxSynchronize()

    with monkeypatch.context() as patch:
        patch.setattr(fake.simulator, "launch", launch_and_wait)
        assert all(np.array_equal(model([2, 0]), weights[[2, 0]]) for _ in range(8))
    assert (fake.calls["cuStreamBeginCapture"], fake.calls["cuGraphLaunch"]) == (3, 0)
    assert np.array_equal(model([1, 0]), weights[[1, 0]]) and fake.calls["cuGraphLaunch"] == 1


@pytest.mark.parametrize("is_ours", [True, False])
def test_dropping_a_model_breaks_no_capture_where_a_plain_free_would(fake, gpu, is_ours):
    stream, address, (model, _) = gpu.create_stream(), gpu.allocate(8), lookup_model()
    for _ in range(2):
        model([0])
    gpu._call(driver.cuStreamBeginCapture, stream, driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL)
    del model
    gc.collect()
    with contextlib.nullcontext() if is_ours else pytest.raises(errors.InternalError, match="CAPTURE_UNSUPPORTED"):
        gpu.free(address) if is_ours else gpu._call(driver.cuMemFree, address)
    with contextlib.nullcontext() if is_ours else pytest.raises(errors.InternalError, match="CAPTURE_INVALIDATED"):
        gpu._call(driver.cuStreamEndCapture, stream)
    assert fake.calls["cuModuleUnload"] == 1


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_is_told_why_it_cannot_use_the_gpu(fake):
    model, _ = lookup_model()
    if not (child := os.fork()):
        try:
            fake.calls.clear()
            with pytest.raises(errors.FailedPreconditionError, match=r"forked child .* 'spawn'"):
                model([0])
            del model
            gc.collect()
            os._exit(len(fake.calls))
        finally:
            os._exit(99)
    assert os.waitpid(child, 0)[1] == 0
