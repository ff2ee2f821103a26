"""What the simulator refuses: unknown PTX, bad accesses, races, and misuse of the driver."""

import numpy as np
import pytest

from graphkiln.errors import InternalError, ResourceExhaustedError, UnimplementedError
from graphkiln.runtime.ptx_sim import Simulator
from support.ptx import kernel_text, run

SHARED = ".shared .align 16 .b8 tile[256]; .shared .align 16 .b8 other[16]; .extern .shared .align 16 .b8 dynamic[];"
# %r1 is the thread's own word of the tile, %r2 its neighbour's, and %r3 that of the same lane in the other warp.
CELLS = "mov.u32 %r9, tile; mad.lo.u32 %r1, %r0, 4, %r9; xor.b32 %r2, %r1, 4; mul.lo.u32 %r3, %r0, 4;"
CELLS += "xor.b32 %r3, %r3, 128; add.u32 %r3, %r3, %r9; mad.lo.u64 %rd1, %rd8, 4, %rd0;"
WRITE, BARRIER, WARP_BARRIER = "st.shared.u32 [%r1], %r0;", "bar.sync 0;", "bar.warp.sync -1;"
COPY = "cp.async.ca.shared.global [%r1], [%rd1], 4; cp.async.commit_group;"


def read(address):
    return f"ld.shared.u32 %r5, [{address}];"


def run_two_warps(body):
    return run(
        CELLS + "\n" + body, np.arange(64, dtype=np.int32), declarations=SHARED, block=64, grid=2, shared_bytes=8
    )


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("ret; tex.1d.v4.s32.s32 {%r1,%r2,%r3,%r4}, [%rd0, %r0];", "not an instruction"),
        ("add.sat.s32 %r1, %r1, %r1;", "does not know the modifier .sat"),
        ("fma.rz.f64 %rd1, %rd1, %rd1, %rd1;", "expected one of .rn"),
        ("add.s32 %r1, %r1;", "expected 3 operands"),
        ("add.s32 %r1, %r1, %rd1;", "%rd1 is not a register of type .s32"),
        ("mov.u32 %r1, %clock;", "%clock is not declared"),
        ("bra nowhere;", "no label nowhere"),
        ("bar.sync 1, 32;", "expected 1 operands"),
        ("call.uni __nv_expf, ();", "__nv_expf is not defined"),
        (".texref t;", "not a directive"),
    ],
)
def test_what_is_not_known_is_rejected_on_loading(body, reason):
    with pytest.raises(UnimplementedError, match=f"line 8, .*{reason}"):
        Simulator().load_module(kernel_text(body))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (
            "ld.global.u32 %r5, [%rd1+4];",
            r"out-of-bounds global read.*offset 256 of .* 256 bytes.*line 9.*thread \(63, 0",
        ),
        ("st.global.u32 [%rd1+-4], %r0;", "out-of-bounds global write"),
        ("ld.u32 %r5, [%rd8];", "out-of-bounds global read"),
        ("atom.global.add.u32 %r5, [%rd0+256], 1;", "out-of-bounds global atomic"),
        ("ld.global.v2.u32 {%r5, %r6}, [%rd1];", r"misaligned global read of 8 bytes.*thread \(1, 0, 0\)"),
        ("st.shared.u32 [%r1+4], %r0;", "out-of-bounds shared write"),
        ("ld.shared.u32 %r5, [dynamic+8];", "out-of-bounds shared read"),
        (read("%r1"), "uninitialised shared read"),
        ("st.shared.u16 [%r1], %h0;" + read("%r1"), "uninitialised shared read"),
        (".local .b32 depot[2]; st.local.u32 [depot], %r0; ld.local.u32 %r5, [depot+4];", "uninitialised local read"),
        (WRITE + read("%r2"), "race: no barrier orders this read and a write by thread 1"),
        (WRITE + BARRIER + read("%r2") + WRITE, "race: no barrier orders this write and a read by thread 1"),
        ("st.shared.u32 [other], %r0;", "race: no barrier orders this write and a write"),
        (WRITE + "atom.shared.add.u32 %r5, [%r2], 1;", "race: no barrier orders this atomic and a write"),
        (WRITE + WARP_BARRIER + read("%r3"), "race: .* a write by warp 1"),
        (WARP_BARRIER + WRITE + read("%r2"), "race: .* a write by lane 1"),
        (COPY + BARRIER + read("%r1"), "uninitialised shared read"),
        (COPY + "cp.async.wait_group 1;" + read("%r1"), "uninitialised shared read"),
        (COPY + BARRIER + "cp.async.wait_group 0;" + read("%r2"), "race"),
        (WRITE + BARRIER + read("%r2") + COPY, "race"),
        ("setp.lt.u32 %p1, %r0, 5; @%p1 bar.sync 0; @!%p1 bar.sync 0;", "deadlock"),
        ("shfl.sync.bfly.b32 %r5, %r0, 1, 31, 0xFFFF;", "not in its own member mask"),
        ("setp.eq.u32 %p1, %r0, 7; @%p1 ret; ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%r5}, [%r9];", "all 32 lanes"),
        ("setp.eq.u32 %p1, %r0, 7; @%p1 trap;", r"trapped.*thread \(7, 0, 0\) of block \(0, 0, 0\)"),
    ],
)
def test_faults(body, message):
    with pytest.raises(InternalError, match=message):
        run_two_warps(body)


@pytest.mark.parametrize(
    ("body", "flipped_bits"),
    [
        (WRITE + read("%r1"), 0),
        (WRITE + BARRIER + read("%r2") + read("%r3") + BARRIER + WRITE, 32),
        (WRITE + WARP_BARRIER + read("%r2") + WARP_BARRIER + WRITE, 1),
        (COPY + "cp.async.commit_group; cp.async.wait_group 1;" + read("%r1"), 0),
        (COPY + "cp.async.wait_all;" + BARRIER + read("%r3"), 32),
        ("setp.lt.u32 %p1, %r0, 5; @%p1 bra late; back: shfl.sync.bfly.b32 %r5, %r0, 7, 31, -1; bra end;"
         "late: add.u32 %r6, %r0, 1; bra back; end:", 7),
    ],
)  # fmt: skip
def test_ordered_accesses_are_not_faults(body, flipped_bits):
    found = run(
        CELLS + body + "st.global.u32 [%rd1], %r5;", np.arange(64, dtype=np.int32), declarations=SHARED, block=64
    )
    assert np.array_equal(found[0], np.arange(64) ^ flipped_bits)


def test_device_memory_is_tracked_through_copies_and_frees():
    gpu, host = Simulator(memory_bytes=1 << 20), np.zeros(8, np.uint8)
    a, b = gpu.allocate(8), gpu.allocate(8)
    gpu.fill(0, a, 7, 4)
    gpu.copy(0, b, a, 8)
    gpu.download(0, host[:3], b + 1)
    assert (host.tolist(), a % 256) == ([7, 7, 7, 0, 0, 0, 0, 0], 0)
    with pytest.raises(InternalError, match=r"uninitialised .* offset 4 of"):
        gpu.download(0, host, b)
    with pytest.raises(InternalError, match="uninitialised global read"):
        gpu.launch(
            0, gpu.kernel(gpu.load_module(kernel_text("ld.u64 %rd1, [%rd0];")), "k", 0), (1, 1, 1), (1, 1, 1), [b]
        )
    with pytest.raises(InternalError, match="out-of-bounds copy"):
        gpu.upload(0, a + 1, host)
    gpu.free(a)
    for misuse in (lambda: gpu.free(a), lambda: gpu.fill(0, a, 0, 1)):
        with pytest.raises(InternalError):
            misuse()
    with pytest.raises(ResourceExhaustedError):
        gpu.allocate(1 << 20)
    for _ in range(2000):  # many times the address space
        gpu.free(gpu.allocate(1 << 19))
    assert gpu.allocated_bytes == 8


def test_a_graph_runs_only_when_it_is_replayed():
    gpu, count = Simulator(), np.zeros(1, np.int32)
    kernel = gpu.kernel(gpu.load_module(kernel_text("red.global.add.u32 [%rd0], 1;")), "k", 0)
    stream, address = gpu.create_stream(), gpu.allocate(4)
    gpu.upload(stream, address, count)
    graph = gpu.capture(stream, lambda: gpu.launch(stream, kernel, (1, 1, 1), (5, 1, 1), [address]))
    for replays in range(3):
        gpu.download(stream, count, address)
        assert count == 5 * replays
        gpu.replay(stream, graph)


@pytest.mark.parametrize("wait", ["synchronize", "download", "upload", "wait_for_device"])
def test_a_wait_breaks_a_capture_for_good(wait):
    gpu, host = Simulator(), np.zeros(4, np.uint8)
    stream, address = gpu.create_stream(), gpu.allocate(4)
    operands = {"synchronize": [stream], "download": [stream, host, address], "upload": [stream, address, host]}
    gpu.begin_capture(stream)
    with pytest.raises(InternalError, match="being captured"):
        getattr(gpu, wait)(*operands.get(wait, ()))
    for later in (lambda: gpu.fill(stream, address, 0, 4), lambda: gpu.end_capture(stream)):
        with pytest.raises(InternalError, match="capture was broken"):
            later()
    gpu.upload(stream, address, host)


def test_the_limits_on_parameters():
    gpu, one = Simulator(), (1, 1, 1)
    gpu.load_module(kernel_text("").replace("arg0)", "arg0, .param .b8 more[4088])"))
    with pytest.raises(InternalError, match="4,097 bytes of parameters"):
        gpu.load_module(kernel_text("").replace("arg0)", "arg0, .param .b8 more[4089])"))
    kernel = gpu.kernel(gpu.load_module(kernel_text("").replace(".u64 arg0", ".u64 .ptr .align 16 arg0")), "k", 0)
    gpu.launch(0, kernel, one, one, [32])
    with pytest.raises(InternalError, match="aligned to 16, got 0x28"):
        gpu.launch(0, kernel, one, one, [40])


def test_launches_that_a_driver_would_refuse():
    gpu = Simulator(75)
    with pytest.raises(InternalError, match="sm_90 cannot run"):
        gpu.load_module(kernel_text(""))
    module = gpu.load_module(kernel_text("", target=75).replace(") {", ") .maxntid 128 {"))
    with pytest.raises(InternalError, match="shared memory"):
        gpu.kernel(module, "k", 65 << 10)
    kernel, one = gpu.kernel(module, "k", 0), (1, 1, 1)
    gpu.launch(0, kernel, one, (128, 1, 1), [-1])
    for launch in (((0, 1, 1), one, [0]), ((1, 65536, 1), one, [0]), (one, (129, 1, 1), [0]), (one, one, [])):
        with pytest.raises(InternalError):
            gpu.launch(0, kernel, *launch)
