"""Asks an x86-64 processor what it is. `/proc/cpuinfo` varies with the kernel, and is wrong under an emulator."""

from __future__ import annotations

import ctypes
import mmap

from graphkiln._formats import system
from graphkiln.runtime.native.image import Image
from graphkiln.runtime.native.linking import Library

_TAKE_ARGUMENTS = "89c8 89d1" if system.NAME == "windows" else "4989d0 89f8 89f1"
"""Moves the three to %eax, %ecx and %r8: on Windows from %ecx, %edx and %r8, and elsewhere from %edi, %esi and %rdx."""
_CPUID = bytes.fromhex(  # void (leaf, subleaf, uint32_t registers[4])
    f"53 {_TAKE_ARGUMENTS} 0fa2"  # push %rbx; ...; cpuid
    "418900 41895804 41894808 4189500c"  # store %eax, %ebx, %ecx and %edx at (%r8)
    "5b c3"  # pop %rbx; ret
)
_XGETBV = bytes.fromhex("31c9 0f01d0 c3")  # xor %ecx, %ecx; xgetbv; ret
_IMAGE = Image(_CPUID + _XGETBV, b"", mmap.PAGESIZE, mmap.PAGESIZE, (), (("cpuid", 0), ("xgetbv", len(_CPUID))))

_EAX, _EBX, _ECX, _EDX = range(4)
_ALL, _EXTENDED = 0xFFFFFFFF, 0x80000000
_TELLING_BITS = {
    (0, 0): (0, _ALL, _ALL, _ALL),
    (1, 0): (0x0FFF0FF0, 0, sum(1 << bit for bit in (0, 1, 9, 12, 13, 19, 20, 22, 23, *range(25, 31))), 0),
    (7, 0): (0, _ALL, _ALL, sum(1 << bit for bit in (2, 3, 8, *range(22, 26)))),
    (7, 1): (_ALL, 0, 0, _ALL),
    (0x24, 0): (0, _ALL, 0, 0),
    (_EXTENDED + 1, 0): (0, 0, _ALL, 0),
}
"""By leaf and subleaf: the maker, the model and the instructions. The rest varies with the core or the microcode."""
_HAS_XGETBV = 1 << 27
_YMM, _ZMM = 0x06, 0xE6
_FEATURES = {
    "fma": (1, 0, _ECX, 12, _YMM),
    "f16c": (1, 0, _ECX, 29, _YMM),
    "avx2": (7, 0, _EBX, 5, _YMM),
    "bmi2": (7, 0, _EBX, 8, 0),
    "avx512f": (7, 0, _EBX, 16, _ZMM),
    "avx512dq": (7, 0, _EBX, 17, _ZMM),
    "avx512bw": (7, 0, _EBX, 30, _ZMM),
    "avx512vl": (7, 0, _EBX, 31, _ZMM),
    "avx512vnni": (7, 0, _ECX, 11, _ZMM),
    "avxvnni": (7, 1, _EAX, 4, _YMM),
    "avx512bf16": (7, 1, _EAX, 5, _ZMM),
}
"""By LLVM's name: the leaf, the subleaf, the register, the bit, and the registers that the system must save."""
_SAVED_BY_THE_SYSTEM = _ZMM | 1 << 19  # and APX's


def describe() -> tuple[str, frozenset[str]]:
    """A text that is the same for processors that run the same code, and those of `_FEATURES` that this one has."""
    library, registers = Library(_IMAGE, ()), (ctypes.c_uint32 * 4)()
    cpuid = ctypes.PYFUNCTYPE(None, ctypes.c_uint32, ctypes.c_uint32, ctypes.c_void_p)(library.addresses["cpuid"])

    def ask(leaf: int, subleaf: int) -> list[int]:
        cpuid(leaf & _EXTENDED, 0, registers)
        if leaf > registers[_EAX]:
            return [0] * 4
        cpuid(leaf, subleaf, registers)
        return list(registers)

    found = {key: [a & b for a, b in zip(ask(*key), masks)] for key, masks in _TELLING_BITS.items()}
    xgetbv = ctypes.PYFUNCTYPE(ctypes.c_uint32)(library.addresses["xgetbv"])
    saved = xgetbv() & _SAVED_BY_THE_SYSTEM if found[1, 0][_ECX] & _HAS_XGETBV else 0
    features = frozenset(
        name
        for name, (leaf, subleaf, register, bit, needs) in _FEATURES.items()
        if found[leaf, subleaf][register] >> bit & 1 and saved & needs == needs
    )
    return ".".join(f"{word:x}" for words in (*found.values(), [saved]) for word in words), features
