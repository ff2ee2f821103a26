"""Every schedule that passes its checks gives the reference's answers, for each family of kernels on each target."""

import functools
import os
import random
import re
from typing import NamedTuple

import numpy as np
import pytest

import graphkiln as gk
from graphkiln.backends.reference import ReferenceExecutable
from graphkiln.dialects.loop.kernels import KERNEL
from graphkiln.dialects.loop.schedules import cpu, gpu
from graphkiln.dialects.loop.schedules.records import schedules_of
from graphkiln.dialects.prim.fourier import RFFT
from graphkiln.dialects.prim.suppression import SUPPRESS
from graphkiln.ir import Module
from graphkiln.ir.pass_manager import run_passes
from graphkiln.ir.text.printer import print_module
from graphkiln.ir.types import BF16, F16, F32, F64, I32
from graphkiln.passes.loop.cpu import schedule as cpu_choice
from support import gpu_programs as programs
from support.programs import ISAS, assert_same, build, no_host, type_of, use_isa
from support.random_schedules import reschedule

SEEDS = range(*map(int, os.environ.get("GRAPHKILN_FUZZ_SEEDS", "0:4").split(":")))
TOLERANCE = {F16: 4e-3, BF16: 3e-2, F32: 5e-5, F64: 1e-12}


class Family(NamedTuple):
    body: object
    shapes: list
    kind: str
    """One that the `schedule` pass chooses for it."""
    dtypes: tuple = (F32, F32, F64)
    may_vary: tuple = (0,)
    """The axes of the first operand that may be unknown."""


def with_constant(body, shape):
    return lambda b, x: b.max(body(b, x, b.constant(programs.normal(shape, dtype=x.dtype, seed=1)[0])), -1)


def top(b, x):
    return b.slice_axis(b.argsort(x, descending=True), 1, 0, 3)


def suppress(b, x):
    return b.emit(SUPPRESS, b.transpose(x, (0, 2, 1)), x, b.constant(0.2, F32), count=40)


def scatter(b, x, updates):
    rows = b.constant(np.random.default_rng(0).integers(-1, 10, updates.shape[0]), I32)
    return b.scatter(x, rows, updates, "add")


def segment_sums(b, x):
    sources, rows = (b.constant(part, I32) for part in np.random.default_rng(0).integers(-1, 12, (2, 100)))
    return b.scatter(b.full((11, *x.shape[1:]), 0, x.dtype), rows, b.abs(b.gather(x, sources)), "add")


def joined(b, x, w):
    return b.concat([b.matmul(x, w), b.exp(x), b.slice_axis(x, 1, 0, 0)], 1)


def thin_layers(b, x):
    expand, filters = (b.constant(w) for w in programs.normal((4, 40), (3, 3, 1, 40)))
    return programs.max_pool(b, programs.convolution(1, 1, 40)(b, b.matmul(x, expand), filters))


def normalised(b, x):
    return b.sub(b.exp(x), b.reduce(b.mul(x, b.reduce(x, [2], "max", keep_dims=True)), [1, 2], keep_dims=True))


HALVES = (F32, F64, BF16, F16)
CONV = programs.convolution()
SHARED = {
    "pooling": (programs.max_pool, [(2, 9, 11, 20)]),
    "swish": (programs.swish, [(5, 3, 70), (70,)]),
    "columns": (lambda b, x: b.reduce(x, [1]), [(3, 41, 36)]),
}
BOTH = {
    "softmax": Family(programs.softmax, [(7, 132)], "rows", may_vary=(0, 1)),
    "layer_norm": Family(programs.layer_norm, [(2, 5, 72), (72,)], "rows"),
    "nested": Family(normalised, [(3, 6, 40)], "rows"),
    "transpose": Family(lambda b, x: b.transpose(x, (0, 2, 1)), [(2, 37, 44)], "transpose", (F32, F16), (0, 1, 2)),
    "dense": Family(with_constant(programs.product(), (72, 88)), [(83, 72)], "gemm", HALVES),
    "product": Family(programs.product(False, True), [(2, 45, 40), (2, 37, 40)], "gemm", HALVES, (1,)),
    "convolution": Family(with_constant(programs.convolution(2), (3, 5, 16, 24)), [(2, 7, 6, 16)], "gemm", HALVES),
    "concatenation": Family(joined, [(19, 12), (12, 20)], "gemm"),
}
ON_CPU = {
    **BOTH,
    **{name: Family(*given, "map") for name, given in SHARED.items()},
    "shallow": Family(with_constant(programs.product(), (5, 59)), [(131, 5)], "gemm"),
    "groups": Family(with_constant(programs.convolution(1, 2, 2), (2, 3, 6, 20)), [(1, 8, 9, 12)], "gemm"),
    "depthwise": Family(
        with_constant(programs.convolution(2, 1, 70), (3, 3, 1, 70)), [(2, 9, 21, 70)], "depthwise", HALVES, (0, 1, 2)
    ),
    "winograd": Family(with_constant(CONV, (3, 3, 32, 40)), [(1, 22, 21, 32)], "winograd_conv", (F32,)),
    "winograd_stages": Family(with_constant(CONV, (3, 3, 136, 36)), [(1, 16, 15, 136)], "winograd_output", (F32,)),
    "scan": Family(lambda b, x: b.scan(x, 1), [(5, 9, 21)], "parallel"),
    "sort": Family(lambda b, x: b.argsort(x), [(5, 70)], "parallel"),
    "rfft": Family(lambda b, x: b.emit(RFFT, b.abs(x)), [(21, 120)], "parallel", (F32,)),
    "top": Family(top, [(5, 70)], "tournament"),
    "suppress": Family(suppress, [(3, 4, 90)], "tournament", (F32,), (0, 2)),
    "scatter": Family(scatter, [(9, 21), (40, 21)], "serial"),
    "segments": Family(segment_sums, [(30, 3, 24)], "bands", HALVES, (0, 2)),
    "stages": Family(thin_layers, [(2, 60, 280, 4)], "lines", (F32,), (0, 1)),
    "pairs": Family(with_constant(programs.convolution(), (2, 3, 16, 4)), [(2, 9, 21, 16)], "gemm", (F32,), (0, 2)),
    "attention": Family(
        programs.attention, [(1, 37, 2, 24), (1, 150, 2, 24), (1, 150, 2, 40), (37, 150)], "attention", (F32,), (0,)
    ),
}
ON_GPU = {
    **BOTH,
    **{name: Family(*given, "elements") for name, given in SHARED.items()},
    "attention": Family(
        programs.attention, [(1, 37, 2, 24), (1, 70, 2, 24), (1, 70, 2, 40)], "attention", (F32, F16), (1,)
    ),
    "scan": Family(lambda b, x: b.scan(x, 1), [(3, 150)], "scan", may_vary=(0, 1)),
    "sort": Family(lambda b, x: b.argsort(x), [(2, 70)], "sort", may_vary=(0, 1)),
    "scatter": Family(scatter, [(9, 21), (40, 21)], "scatter"),
}


def chosen_kinds(module):
    schedules = (schedule for op in module.walk() if op.kind is KERNEL for schedule in schedules_of(op))
    return {schedule.get("wide", schedule)["kind"] for schedule in schedules}


def check_random_schedules(family, seed, pipeline, kinds, **options):
    """The schedules reach the compiler as a person's would, in the text."""
    rng = random.Random(f"{seed} {family.shapes}")
    dtype = family.dtypes[seed % len(family.dtypes)]
    arrays = programs.normal(*family.shapes, dtype=dtype)
    unknown = [axis for axis in family.may_vary if rng.random() < 0.5]
    function = build(family.body, type_of(arrays[0], unknown), *arrays[1:])
    module = Module({"main": function.clone()})
    run_passes(module, pipeline)
    assert family.kind in chosen_kinds(module)
    print(*reschedule(module, kinds, rng), sep="\n")  # pytest shows them if this fails
    model, reference = gk.compile(print_module(module), **options), ReferenceExecutable(function, no_host)
    calls = [arrays]
    if family.kind.startswith("winograd"):  # whose direct convolution runs only then
        calls.append([np.where(np.arange(arrays[0].size).reshape(arrays[0].shape) == 99, np.nan, arrays[0])])
    for arguments in calls:
        assert_same(model(*arguments), reference.run(*arguments)[0], TOLERANCE[dtype])


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("name", ON_CPU)
@pytest.mark.sampled(3)
def test_random_schedules_on_the_cpu_between_guard_pages(name, seed, monkeypatch):
    use_isa(monkeypatch, ISAS[seed // 2 % 3])
    monkeypatch.setenv("GRAPHKILN_GUARD_PAGES", ("before", "after")[seed % 2])
    check_random_schedules(ON_CPU[name], seed, "cpu-kernels", cpu.KINDS, threads=2)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("name", ON_GPU)
@pytest.mark.sampled(3)
def test_random_schedules_on_the_simulator(name, seed):
    arch = ("sm_80", "sm_80", "sm_75")[seed % 3]
    pipeline = f"target-gpu{{arch={arch}}},gpu-kernels"
    check_random_schedules(ON_GPU[name], seed, pipeline, gpu.KINDS, target="ptx-sim", arch=arch)


@pytest.mark.parametrize(("families", "kinds"), [(ON_CPU, cpu.KINDS), (ON_GPU, gpu.PLAIN_KINDS)], ids=["cpu", "gpu"])
def test_each_kind_of_schedule_has_a_family_here(families, kinds):
    assert {family.kind for family in families.values()} == {kind.kind for kind in kinds}


def like_products(count):
    x, w = programs.normal((12, 16), (16, 16))
    module = Module({"main": build(lambda b, x, w: functools.reduce(b.matmul, [w] * count, x), x, w)})
    run_passes(module, "cpu-kernels")
    return module, x, w / 4


def test_like_kernels_get_one_choice(monkeypatch):
    nests, choose = [], cpu_choice.choose
    monkeypatch.setattr(cpu_choice, "choose", lambda nest, target: nests.append(nest) or choose(nest, target))
    module, *_ = like_products(500)
    assert sum(op.kind is KERNEL for op in module.walk()) >= 500
    assert len(nests) == 1


def test_like_kernels_share_their_code_only_while_their_schedules_are_equal():
    module, x, w = like_products(3)
    text = print_module(module)
    edited = text.replace("unroll = 4 : i64, unroll_taps", "unroll = 2 : i64, unroll_taps", 1)
    alike, apart = gk.compile(text), gk.compile(edited)
    launchers = (re.findall(r"define .*@matmul\d+\(", model.ir("llvm")) for model in (alike, apart))
    assert list(map(len, launchers)) == [1, 2]
    np.testing.assert_allclose(apart(x, w), x @ w @ w @ w, atol=1e-5)
