"""GPU arrays go in and come out without copies."""

import gc
from types import SimpleNamespace

import numpy as np
import pytest

import graphkiln as gk
from graphkiln import errors
from graphkiln.ir.types import BF16
from graphkiln.runtime.cuda import interop
from support.graph_builder import Graph


def adder(target, dtype=np.float32):
    g = Graph()
    g.op("AddV2", g.placeholder("x", [None, 4], dtype), g.placeholder("y", [4], dtype), name="out")
    return gk.compile(g.proto, outputs=["out"], target=target)


def on_device(model, array, skip=0, **more):
    """As another library would offer it, `skip` bytes into its allocation."""
    driver = model._executable.driver
    address, stream = driver.allocate(array.nbytes + skip) + skip, driver.create_stream()
    driver.upload(stream, address, array)
    interface = {"shape": array.shape, "typestr": array.dtype.str, "data": (address, False), "stream": stream}
    return SimpleNamespace(__cuda_array_interface__=interface | {"version": 3} | more)


def only_dlpack(array, **options):
    return SimpleNamespace(
        __dlpack__=lambda stream: array.__dlpack__(stream=stream, **options), __dlpack_device__=array.__dlpack_device__
    )


X, Y = np.arange(12, dtype=np.float32).reshape(3, 4), np.ones(4, np.float32)


@pytest.mark.parametrize("skip", [0, 4])
def test_device_arrays_in_give_device_arrays_out(target, skip, monkeypatch):
    model = adder(target)
    x, y, driver, moved = on_device(model, X, skip), on_device(model, Y), model._executable.driver, []
    with monkeypatch.context() as patch:
        for name in ("upload", "download", "copy"):
            method = getattr(driver, name)
            patch.setattr(driver, name, lambda *arguments, n=name, m=method: moved.append(n) or m(*arguments))
        result = model(x, y)
    assert moved == ["copy"] * bool(skip)  # only a misaligned array is moved
    assert (result.shape, result.dtype, result.__dlpack_device__()) == ((3, 4), np.float32, (2, 0))
    np.testing.assert_array_equal(np.asarray(result), X + 1)


@pytest.mark.parametrize("options", [{}, {"max_version": (1, 0)}], ids=["legacy", "versioned"])
def test_results_feed_later_calls_and_are_not_overwritten(target, options):
    model = adder(target)
    first = model(on_device(model, X), [1, 1, 1, 1])
    second = model(only_dlpack(first, **options), Y)
    third = model(SimpleNamespace(__cuda_array_interface__=second.__cuda_array_interface__), Y)
    for steps, result in enumerate([first, second, third, model(third, Y)], 1):
        np.testing.assert_array_equal(np.asarray(result), X + steps)


def test_a_remembered_call_follows_addresses_shapes_and_types(target, monkeypatch):
    model, ran = adder(target), []
    driver, run = model._executable.driver, model._executable.driver.run
    monkeypatch.setattr(driver, "run", lambda *arguments: ran.append(run(*arguments)))
    large = np.tile(X, (20, 1))  # its result outgrows the buffer that the others' graphs write
    first, y = on_device(model, X), on_device(model, Y)
    shorter = SimpleNamespace(__cuda_array_interface__=first.__cuda_array_interface__ | {"shape": (2, 4)})
    feeds = [(first, X), (shorter, X[:2]), (on_device(model, -X), -X), (on_device(model, X, 4), X), (2 * X, 2 * X)]
    for x, values in [*feeds * 7, (on_device(model, large), large), *feeds * 7]:
        np.testing.assert_array_equal(np.asarray(model(x, y)), values + 1)
    assert len(ran) >= 16
    first.__cuda_array_interface__["typestr"] = "<i4"
    with pytest.raises(errors.InvalidArgumentError, match="got a GPU array of int32"):
        model(first, y)


def test_a_producer_that_takes_no_stream_is_waited_for(target, monkeypatch):
    def as_tensorflow(*, stream=None):
        if stream is not None:
            raise RuntimeError("tf.Tensor does not support DLPack export with a non-None stream")
        return first.__dlpack__()

    model, awaited = adder(target), []
    first = model(on_device(model, X), Y)
    monkeypatch.setattr(model._executable.driver, "wait_for", lambda stream, other: awaited.append(other))
    result = model(SimpleNamespace(__dlpack__=as_tensorflow, __dlpack_device__=first.__dlpack_device__), Y)
    np.testing.assert_array_equal(np.asarray(result), X + 2)
    assert awaited == [1]


@pytest.mark.parametrize(("stream", "wait"), [(1, "wait_for"), (None, "wait_for_device"), (77, "wait_for_device")])
def test_exported_memory_is_reused_but_only_after_a_wait_for_its_consumer(target, stream, wait, monkeypatch):
    model, calls, in_use = adder(target), [], set()
    x, driver = model(on_device(model, X), Y), model._executable.driver
    for name in ("allocate", "free", "capture", "launch", "wait_for", "wait_for_device"):
        method = getattr(driver, name)
        monkeypatch.setattr(driver, name, lambda *arguments, n=name, m=method: calls.append(n) or m(*arguments))
    for number in range(60):
        if number == 36:  # by now each buffer has its graph
            calls.clear()
        before, result = len(calls), model(x, Y)
        assert result._memory.address not in in_use
        if wait in calls[before:]:
            in_use.clear()
        in_use.add(result._memory.address)
        result.__dlpack__(stream=stream)
        del result
    assert set(calls) == {wait}
    assert stream == 1 or len(calls) == 3


def test_small_results_after_a_large_one_hold_little_memory(target):
    model = adder(target)
    model(on_device(model, np.tile(X, (2000, 1))), Y)
    held = [model(on_device(model, X), Y)]
    x = on_device(model, -X)
    held += [model(x, Y) for _ in range(4)]
    assert all(result._memory.size <= 256 for result in held)
    np.testing.assert_array_equal(np.array(held), [X + 1, *[1 - X] * 4])


def test_a_capsule_keeps_the_memory_alive_until_it_is_dropped():
    model = adder("ptx-sim")
    simulator = model._executable.driver
    capsule = model(on_device(model, X), Y).__dlpack__()
    del model
    gc.collect()
    held = simulator.allocated_bytes
    del capsule
    gc.collect()
    assert simulator.allocated_bytes < held


@pytest.mark.parametrize("options", [{}, {"max_version": (1, 0)}], ids=["legacy", "versioned"])
def test_the_tensor_layout_is_the_one_that_numpy_writes(options):
    array = np.zeros((5, 6), np.int16)[:, ::2]
    capsule = array.__dlpack__(**options)
    tensor = interop._tensor_in(capsule)
    assert (tensor.data + tensor.byte_offset, tensor.device_type, tensor.ndim) == (array.ctypes.data, 1, 2)
    assert (tensor.code, tensor.bits, tensor.lanes, tensor.shape[:2], tensor.strides[:2]) == (0, 16, 1, [5, 3], [6, 2])


def test_bfloat16_travels_by_dlpack(target):
    g = Graph()
    g.op("Cast", g.placeholder("x", [3, 4]), DstT=BF16, name="out")
    narrow, model = gk.compile(g.proto, outputs=["out"], target=target), adder(target, BF16.numpy)
    result = model(only_dlpack(narrow(on_device(narrow, X))), Y)
    assert not hasattr(result, "__cuda_array_interface__")
    np.testing.assert_array_equal(np.asarray(result, np.float32), X + 1)


@pytest.mark.parametrize(
    ("array", "more", "message"),
    [
        (X.astype(np.float64), {}, r"input 0 must have dtype float32 and shape \[\?,4\], got a GPU array of float64"),
        (X.T.copy(), {}, r"shape \[\?,4\], got a GPU array of float32 and shape \[4,3\]"),
        (X, {"strides": (4, 12)}, "must be contiguous"),
    ],
)
def test_an_unsuitable_device_array_is_refused(target, array, more, message):
    model = adder(target)
    with pytest.raises(errors.InvalidArgumentError, match=message):
        model(on_device(model, array, **more), Y)


@pytest.mark.gpu
def test_pytorch_tensors():
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("PyTorch sees no GPU")
    x = torch.from_numpy(X).cuda()
    assert torch.equal(torch.from_dlpack(adder("cuda")(x * 2, Y)), x * 2 + 1)
