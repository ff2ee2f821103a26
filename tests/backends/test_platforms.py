"""Code for other systems and for Arm's extensions. scripts/check_platforms.sh runs the whole of graphkiln on them."""

import re
import shutil
import subprocess
from dataclasses import replace

import llvmlite.binding as llvm
import ml_dtypes
import numpy as np
import pytest

import graphkiln as gk
from graphkiln._formats import system
from graphkiln._options import Options
from graphkiln.backends.backend import open_backend
from graphkiln.backends.cpu.c_library import build_library
from graphkiln.backends.cpu.isa import host_machine
from graphkiln.dialects.loop.target import CpuTarget
from graphkiln.runtime import processor
from support.programs import assert_agrees_in_c, build, listing_for, planned_for, type_of

NM = shutil.which("llvm-nm") or shutil.which("llvm-nm-19")
NEOVERSE_V1 = 0xFFFFFFFF | 0b11 << 64 + 13
"""The first word of Linux's capabilities, and i8mm and bf16 in the second."""
SVE = 1 << 22
PRODUCT = """
define <2 x i64> @product(<2 x i64> %a, <2 x i64> %b) {
  %c = mul <2 x i64> %a, %b
  ret <2 x i64> %c
}"""


@pytest.mark.skipif(NM is None, reason="needs llvm-nm")
@pytest.mark.parametrize(
    ("arch", "magic", "needs", "lacks"),
    [
        ("avx2-windows", "6486", {"CreateThread", "_aligned_free", "_hypotf"}, "pthread|posix|sched|madvise|inline"),
        ("aarch64-macos", "cffaedfe0c", {"_pthread_create", "_sysctlbyname", "_hypotf"}, "affinity|getcpu|madvise"),
    ],
)
def test_an_object_has_the_format_and_the_calls_of_its_system(tmp_path, arch, magic, needs, lacks):
    function = build(lambda b, z: b.log(z), type_of(np.ones(3, np.complex64), [0]))
    backend = open_backend(Options(), CpuTarget.named(arch))
    with open(file := tmp_path / "model.o", "wb") as stream:
        build_library(backend, planned_for(backend, function), "model", ["z"], ["y"]).write_object(stream)
    assert file.read_bytes().hex().startswith(magic)
    undefined = subprocess.check_output([NM, "--undefined-only", "--format=just-symbols", file], text=True)
    assert needs <= set(undefined.split()) and not re.search(lacks, undefined)


def test_an_arch_names_extensions_and_a_system():
    wanted = CpuTarget("neon", has_bf16=True, has_int8_dot=True, system="macos")
    assert CpuTarget.named("ARM64+dotprod+bf16-macOS") == wanted
    assert CpuTarget.named("avx-512") == CpuTarget("avx512", system=system.NAME)
    with pytest.raises(gk.errors.InvalidArgumentError, match="may end in -linux"):
        CpuTarget.named("avx2-beos")
    other = "linux" if system.NAME == "windows" else "windows"
    with pytest.raises(gk.errors.InvalidArgumentError, match=f"this system is {system.NAME}"):
        processor.host_target(f"baseline-{other}")


def test_arm_multiplies_pairs_of_bf16():
    x, w = np.random.default_rng(0).integers(-2, 3, (2, 37, 37)).astype(ml_dtypes.bfloat16)
    function = build(lambda b, x: b.matmul(x, b.constant(w)), x)
    assert "bfdot" in listing_for(CpuTarget.named("aarch64+bf16"), function, "asm")
    assert_agrees_in_c(function, [x], tolerance=0.0, arch="aarch64+bf16")


@pytest.fixture
def on_arm(monkeypatch):
    def forget():
        for remembering in (processor._described, processor.host_target, host_machine):
            remembering.cache_clear()

    monkeypatch.setattr(system, "MACHINE", "aarch64")
    forget()
    yield
    forget()


@pytest.mark.parametrize("has_sve", [True, False])
def test_a_neoverse_gets_sve_only_where_it_is_on(has_sve, on_arm, monkeypatch):
    monkeypatch.setattr(system, "NAME", "linux")
    monkeypatch.setattr(system, "hardware_capabilities", lambda: NEOVERSE_V1 & ~(0 if has_sve else SVE))
    monkeypatch.setattr(llvm, "get_host_cpu_name", lambda: "neoverse-v1")
    machine = replace(host_machine(None), triple="aarch64-unknown-linux-gnu")
    assert ("ptrue" in machine.assembly(PRODUCT)) == has_sve
    assert str(processor.host_target(None)) == "neon with bf16 and int8 dot products"


def test_an_apple_chip_is_asked_for_its_features(on_arm, monkeypatch):
    monkeypatch.setattr(system, "NAME", "macos")
    monkeypatch.setattr(system, "sysctl", lambda name: name.endswith(("FEAT_DotProd", "FEAT_BF16")))
    assert processor.host_features() == {"dotprod", "bf16"}
    assert str(processor.host_target(None)) == "neon with int8 dot products"
