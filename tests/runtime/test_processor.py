"""The processor is known without LLVM."""

import llvmlite.binding as llvm
import pytest

from graphkiln._formats import system
from graphkiln.runtime import processor
from graphkiln.runtime.native import cpuid

ON_X86 = pytest.mark.skipif(system.MACHINE != "x86_64", reason="it needs CPUID")


@ON_X86
def test_the_features_are_those_that_llvm_finds():
    assert cpuid.describe()[1] == set(filter(llvm.get_host_cpu_features().get, cpuid._FEATURES))


@ON_X86
def test_code_for_a_level_suits_any_processor_that_has_the_level(monkeypatch):
    own, level = processor.host_identity(None), processor.host_identity("baseline")
    features = cpuid.describe()[1]
    monkeypatch.setattr(processor, "_described", lambda: ("another model", features))
    assert processor.host_identity(None) != own
    assert processor.host_identity("Baseline") == level
    monkeypatch.setattr(processor, "_described", lambda: ("an old model", frozenset()))
    with pytest.raises(processor.InvalidArgumentError, match="runs only baseline"):
        processor.host_identity("avx2")


def test_arm_cores_are_known_by_their_kinds_and_not_their_number(tmp_path):
    def described(*parts):
        core = "processor\t: {}\nBogoMIPS\t: 50.00\nFeatures\t: fp asimd\nCPU implementer\t: 0x41\nCPU part\t: {}\n\n"
        (tmp_path / "cpuinfo").write_text("".join(core.format(*numbered) for numbered in enumerate(parts)))
        return processor.arm_cores(tmp_path / "cpuinfo")

    assert described("0xd0c") == described("0xd0c", "0xd0c") == "0x41 0xd0c fp asimd"
    assert described("0xd0c", "0xd40") != described("0xd0c")
    assert described() == ""
