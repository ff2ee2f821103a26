"""The arguments that choose a processor or a policy, and the environment variables that are their defaults."""

import numpy as np
import pytest

import graphkiln as gk
from graphkiln import errors, ir
from graphkiln.runtime.processor import host_target
from support.graph_builder import Graph

X = np.random.default_rng(0).normal(size=(64, 64)).astype(np.float32)
ON_X86 = pytest.mark.skipif(host_target(None).arch not in ("avx2", "avx512"), reason="it needs two x86 levels")


def product():
    g = Graph()
    g.op("MatMul", g.placeholder("x", [64, 64]), g.const(X), name="y")
    return g.proto.SerializeToString()


def lowered(pipeline):
    ir.run_passes(module := ir.parse_module(gk.convert_graph_def(product())), f"tf-to-prim,{pipeline}")
    return ir.print_module(module)


@ON_X86
def test_arch_overrules_the_environment(monkeypatch):
    monkeypatch.setenv("GRAPHKILN_CPU", "baseline")
    for options, arch in [({}, "baseline"), ({"arch": "avx2"}, "avx2")]:
        model = gk.compile(product(), **options)
        assert f'arch = "{arch}"' in model.ir("loop")
        assert ("ymm" in model.ir("asm")) == (arch == "avx2")
        np.testing.assert_allclose(model(X), X @ X, atol=1e-4)


@pytest.mark.parametrize(
    ("setting", "tf32", "is_on"), [("", None, False), ("1", None, True), ("1", False, False), ("0", True, True)]
)
def test_tf32_overrules_the_environment(setting, tf32, is_on, monkeypatch):
    monkeypatch.setenv("GRAPHKILN_TF32", setting)
    model = gk.compile(product(), target="ptx-sim", tf32=tf32)
    assert (f"tf32 = {str(is_on).lower()}" in model.ir("loop")) and (".tf32" in model.ir("ptx")) == is_on
    assert (np.abs(model(X) - X @ X).max() > 1e-3) == is_on


def test_trust_overrules_the_environment(monkeypatch):
    content = lowered("dce").encode()
    with pytest.raises(errors.PermissionDeniedError, match="trust_ir=True"):
        gk.compile(content)
    np.testing.assert_allclose(gk.compile(content, trust_ir=True)(X), X @ X, atol=1e-4)
    monkeypatch.setenv("GRAPHKILN_TRUST_IR", "1")
    gk.compile(content)
    with pytest.raises(errors.PermissionDeniedError):
        gk.compile(content, trust_ir=False)


def test_the_cache_is_where_the_argument_says(tmp_path, monkeypatch):
    monkeypatch.setenv("GRAPHKILN_CACHE_DIR", str(tmp_path / "usual"))
    monkeypatch.delenv("GRAPHKILN_CACHE_MIB")
    gk.compile(product(), cache=False)
    gk.compile(product(), cache=tmp_path / "own")
    assert [entry.parent.name for entry in tmp_path.glob("*/*")] == ["own"]


@pytest.mark.parametrize(
    ("pipeline", "options"),
    [
        pytest.param("target-cpu{arch=aarch64},cpu-kernels", {}, marks=ON_X86),
        pytest.param("target-cpu{arch=baseline},cpu-kernels", {"arch": "avx2"}, marks=ON_X86),
        ("gpu-kernels", {}),
        ("cpu-kernels", {"target": "ptx-sim"}),
        ("target-gpu{arch=sm_80},gpu-kernels", {"target": "ptx-sim", "arch": "sm_75"}),
    ],
)
def test_ir_for_another_processor_runs_only_on_the_reference(pipeline, options):
    text = lowered(pipeline)
    with pytest.raises(
        errors.InvalidArgumentError, match=r"this IR was made for (neon|baseline|avx|sm_80 with 163 KiB)"
    ):
        gk.compile(text, **options)
    np.testing.assert_allclose(gk.compile(text, target="reference")(X), X @ X, atol=1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"arch": "avx3"}, "avx3"),
        ({"arch": 2}, "arch must be a name"),
        ({"arch": "sm_80"}, "sm_80"),
        ({"arch": "avx2", "target": "ptx-sim"}, "spelled like sm_90"),
        ({"arch": "avx2", "target": "reference"}, "takes no arch"),
        ({"tf32": "yes"}, "tf32 must be True or False"),
        ({"trust_ir": "no"}, "trust_ir must be True or False"),
        ({"cache": None}, "cache must be True, False or a folder"),
    ],
)
def test_a_bad_option_is_named(options, message):
    with pytest.raises(errors.InvalidArgumentError, match=message):
        gk.compile(product(), **options)
