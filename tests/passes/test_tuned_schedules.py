"""A kernel's neighbouring schedules, and how one of them reaches the same kernel in another compilation."""

import pytest

import graphkiln.passes.pipelines  # noqa: F401 - registers the passes
from graphkiln.dialects.loop.schedules import cpu
from graphkiln.dialects.loop.schedules.neighbours import neighbours
from graphkiln.dialects.loop.schedules.records import TUNED, schedules_of
from graphkiln.dialects.loop.target import target_of
from graphkiln.ir.core import Module
from graphkiln.ir.errors import InvalidArgumentError
from graphkiln.ir.pass_manager import run_passes
from graphkiln.ir.verifier import verify
from graphkiln.passes.loop.tuned import twins_in
from support import gpu_programs as programs
from support.programs import build, type_of

CASES = {
    "softmax": (programs.softmax, [(7, 132)]),
    "product": (programs.product(), [(45, 40), (40, 37)]),
    "transpose": (lambda b, x: b.transpose(x, (0, 2, 1)), [(2, 37, 44)]),
    "concatenation": (lambda b, x, w: b.concat([b.matmul(x, w), b.exp(x)], 1), [(19, 12), (12, 20)]),
    "attention": (programs.attention, [(1, 37, 2, 24), (1, 150, 2, 24), (1, 150, 2, 40), (37, 150)]),
}


def planned(name, tuned=None, arch="avx2", unknown=(0,)):
    """Its schedules by their kernels' names, and each nest's neighbours."""
    body, shapes = CASES[name]
    first, *others = programs.normal(*shapes)
    module = Module({"main": build(body, type_of(first, unknown), *others)}, {TUNED: tuned or {}})
    run_passes(module, f"target-cpu{{arch={arch}}},cpu-kernels", verify_each=True)
    assert TUNED not in module.attrs
    target, schedules, near = target_of(module), {}, {}
    for twins in twins_in(module.main, target):
        own = schedules[twins.name] = tuple(schedules_of(twins.kernels[0]))
        near[twins.name] = [dict(neighbours(x, nest, cpu.KINDS, target)) for x, nest in zip(own, twins.nests)]
    return schedules, near


@pytest.mark.parametrize("name", CASES)
def test_a_neighbour_reaches_the_same_kernel_and_no_other(name):
    schedules, near = planned(name)
    tuned = {kernel: tuple([*steps.values()][-1] for steps in nests) for kernel, nests in near.items()}
    assert planned(name, tuned)[0] == tuned != schedules
    assert planned(name, tuned, arch="avx512") == planned(name, arch="avx512")
    assert planned(name, tuned, unknown=())[0].keys() != tuned.keys()


def test_neighbours_differ_in_one_value_and_fit_the_registers():
    schedules, near = planned("product")
    ((old,),), ((steps,),) = schedules.values(), near.values()
    assert all(sum(old[field] != new[field] for field in old) == 1 for new in steps.values())
    assert {new["unroll"] for new in steps.values()} == {1, 2, 4, 8}
    assert {new["unroll_taps"] for new in steps.values()} == {False, True}
    rows, vectors = old["tile"]
    assert steps["gemm.tile[0] less"]["tile"] == (rows - 1, vectors) and "gemm.tile[0] doubled" not in steps


def test_a_neighbour_may_be_of_another_kind():
    ((steps,),) = planned("transpose")[1].values()
    assert {new["kind"] for new in steps.values()} >= {"transpose", "map", "rows"}


@pytest.mark.parametrize("tuned", [1, {"name": 1}])
def test_the_attribute_is_verified(tuned):
    with pytest.raises(InvalidArgumentError, match="must be a dictionary of lists"):
        verify(Module({}, {TUNED: tuned}))
