"""Builds functions of primitives, and compares the CPU's answers for them with the reference backend's."""

import ctypes
import mmap
import os
import tempfile
from pathlib import Path

import numpy as np
import pytest

from graphkiln._options import Options
from graphkiln.backends.backend import claim, open_backend
from graphkiln.backends.cpu.c_library import build_library
from graphkiln.backends.reference import ReferenceExecutable
from graphkiln.dialects.loop.target import CpuTarget
from graphkiln.dialects.prim.builder import PrimBuilder
from graphkiln.ir import Function, Module, Region, TensorType, Value
from graphkiln.ir.dims import Symbol
from graphkiln.ir.errors import InvalidArgumentError
from graphkiln.ir.kinds import RETURN
from graphkiln.ir.pass_manager import run_passes
from graphkiln.ir.types import dtype_of
from graphkiln.ir.verifier import verify
from graphkiln.passes import pipelines  # noqa: F401 - registers the passes
from graphkiln.runtime import processor
from support.c_programs import run_in_c

ISAS = ["", "avx2", "baseline"]


def use_isa(monkeypatch, name):
    monkeypatch.setenv(processor.SETTING, name)
    try:
        processor.host_target(name or None)
    except InvalidArgumentError as error:
        pytest.skip(str(error))


def type_of(array, unknown=()):
    """The array's type, with symbols on the axes in `unknown`."""
    shape = tuple(Symbol() if axis in unknown else extent for axis, extent in enumerate(array.shape))
    return TensorType(shape, dtype_of(array.dtype))


def build(body, *types):
    """`body(builder, *arguments)` gives a value or a list of them. An array stands for its type."""
    region = Region(type_of(t) if isinstance(t, np.ndarray) else t for t in types)
    builder = PrimBuilder(region)
    results = body(builder, *region.arguments)
    builder.create(RETURN, [results] if isinstance(results, Value) else results)
    function = Function("main", region)
    verify(Module({"main": function}))
    return function


def no_host(call):
    raise AssertionError(f"unexpected host call {call.handler}")


def planned_for(backend, function):
    """A copy of the function, as the backend takes it."""
    claim(backend, module := Module({"main": function.clone()}))
    run_passes(module, backend.pipeline)
    verify(module)
    return module


def on_cpu(function, bind_host=no_host, threads=2):
    backend = open_backend(Options(threads=threads).with_defaults())
    return backend.compile(planned_for(backend, function), bind_host)


def listing_for(target, function, stage):
    backend = open_backend(Options(), target)
    return backend.listing(planned_for(backend, function), stage)


def assert_same(got, want, tolerance=0.0):
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    if want.dtype.kind in "biuO":
        np.testing.assert_array_equal(got, want)
        return
    with np.errstate(invalid="ignore"):
        got, want = (array.astype(np.complex128 if want.dtype.kind == "c" else np.float64) for array in (got, want))
    scale = np.abs(want[np.isfinite(want)]).max(initial=0.0)
    np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance * min(scale, 100.0))


def fenced(array, at_start):
    """A copy that begins or ends at a page which cannot be read, so that reading past it crashes the test."""
    if array.dtype == object:
        return array
    size = -(-max(array.nbytes, 1) // mmap.PAGESIZE) * mmap.PAGESIZE
    pages = mmap.mmap(-1, size + 2 * mmap.PAGESIZE)
    copy = np.ndarray(array.shape, array.dtype, pages, mmap.PAGESIZE + (0 if at_start else size - array.nbytes))
    copy[...] = array
    start = np.frombuffer(pages, np.uint8).ctypes.data
    for fence in (start, start + mmap.PAGESIZE + size):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(fence), ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    return copy


def assert_agrees(function, *calls, tolerance=0.0, bind_host=no_host):
    """Each of `calls` is a list of arguments for the one compilation."""
    reference, executable = ReferenceExecutable(function, bind_host), on_cpu(function, bind_host)
    if arch := os.environ.get("GRAPHKILN_TEST_ARCH"):  # a long run for another processor
        assert_agrees_in_c(function, *calls, tolerance=tolerance, arch=arch)
    for arguments in calls:
        wanted = reference.run(*arguments)
        for at_start in (False, True):
            for got, want in zip(executable.run(*(fenced(a, at_start) for a in arguments)), wanted, strict=True):
                assert_same(got, want, tolerance)
    return executable


def assert_agrees_in_c(function, *calls, tolerance, arch):
    names = [
        [f"{side}{i}" for i in range(len(values))]
        for side, values in (("x", function.arguments), ("y", function.results))
    ]
    backend = open_backend(Options(), CpuTarget.named(arch))
    library = build_library(backend, planned_for(backend, function), "model", *names)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "model.h").write_text(library.header)
        with open(Path(folder, "model.o"), "wb") as stream:
            library.write_object(stream)
        answers = run_in_c(Path(folder), calls, [result.dtype.numpy for result in function.results], arch)
    for arguments, results in zip(calls, answers):
        for got, want in zip(results, ReferenceExecutable(function, no_host).run(*arguments), strict=True):
            assert_same(got, want, tolerance)
