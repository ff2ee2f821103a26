"""Links LLVM's position-independent ELF objects, for x86-64 and AArch64, into an image.

A linker program may not be installed, and llvmlite's links only into the memory of a process that has loaded LLVM.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from graphkiln.ir.errors import InternalError
from graphkiln.runtime.native.image import SELF, Image

MAGIC = b"\x7fELF"
_HEADER, _SECTION = struct.Struct("<18xH20xQ12xH2x"), struct.Struct("<4xIQ8xQQIIQ8x")
_SYMBOL, _RELOCATION = struct.Struct("<IBxHQ8x"), struct.Struct("<QIIq")
_PROGBITS, _SYMTAB, _RELA, _NOBITS = 1, 2, 4, 8
_WRITE, _ALLOC = 1, 2
_UNDEFINED, _LOCAL = 0, 0
_WORD = 8


class _Section(NamedTuple):
    kind: int
    flags: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int


class _Relocation(NamedTuple):
    """`encode(target, place)` gives the bits to set in the four bytes at `place`. Without it the word is an address."""

    encode: Callable[[int, int], int] | None
    by_way_of: str = ""
    """The target is the symbol's word in the "table", or a "stub" that jumps to it if it is outside the image."""


def _signed(number: int, bits: int) -> int:
    if not -(1 << bits - 1) <= number < 1 << bits - 1:
        raise InternalError("the machine code is too large to link")
    return number & (1 << bits) - 1


def _distance(target: int, place: int) -> int:
    return _signed(target - place, 32)


def _branch(target: int, place: int) -> int:
    return _signed(target - place >> 2, 26)


def _page(target: int, place: int) -> int:
    pages = _signed((target >> 12) - (place >> 12), 21)
    return (pages & 3) << 29 | pages >> 2 << 5


def _within_page(log_size: int) -> Callable[[int, int], int]:
    return lambda target, _: (target & 0xFFF) >> log_size << 10


class _Architecture(NamedTuple):
    largest_page: int
    relocations: dict[int, _Relocation]
    stub: bytes
    stub_relocations: tuple[tuple[int, int, int], ...]
    """The offset, the type and the addend of each."""


_X86_64 = _Architecture(
    4 << 10,
    {
        1: _Relocation(None),  # 64
        # PC32 and PLT32. Code for Windows has no table, and takes a function's address by the first.
        **dict.fromkeys((2, 4), _Relocation(_distance, "stub")),
        **dict.fromkeys((9, 41, 42), _Relocation(_distance, "table")),  # GOTPCREL, and its relaxable forms
    },
    bytes.fromhex("ff25 00000000 cccc"),  # jmp *word(%rip)
    ((2, 9, -4),),
)
_AARCH64 = _Architecture(
    64 << 10,
    {
        257: _Relocation(None),  # ABS64
        261: _Relocation(_distance),  # PREL32
        275: _Relocation(_page),  # ADR_PREL_PG_HI21
        277: _Relocation(_within_page(0)),  # ADD_ABS_LO12_NC
        **{kind: _Relocation(_within_page(n)) for n, kind in enumerate((278, 284, 285, 286, 299))},  # LDSTn_ABS_LO12_NC
        **dict.fromkeys((282, 283), _Relocation(_branch, "stub")),  # JUMP26, CALL26
        311: _Relocation(_page, "table"),  # ADR_GOT_PAGE
        312: _Relocation(_within_page(3), "table"),  # LD64_GOT_LO12_NC
    },
    struct.pack("<3I", 0x90000010, 0xF9400210, 0xD61F0200),  # adrp x16, word; ldr x16, [x16, :lo12:word]; br x16
    ((0, 311, 0), (4, 312, 0)),
)
_ARCHITECTURES = {62: _X86_64, 183: _AARCH64}


class _Object:
    def __init__(self, content: bytes) -> None:
        machine, start, count = _HEADER.unpack_from(content)
        self.content, self.architecture = content, _ARCHITECTURES[machine]
        self.sections = [_Section(*_SECTION.unpack_from(content, start + i * _SECTION.size)) for i in range(count)]
        self.places: dict[int, int] = {}
        """In the image, by the number of the section."""
        table = next(section for section in self.sections if section.kind == _SYMTAB)
        names = self.bytes_of(self.sections[table.link])
        self.symbols = [
            (names[name : names.index(0, name)].decode(), info >> 4 != _LOCAL, section, offset)
            for name, info, section, offset in _SYMBOL.iter_unpack(self.bytes_of(table))
        ]

    def bytes_of(self, section: _Section) -> bytes:
        return b"" if section.kind == _NOBITS else self.content[section.offset : section.offset + section.size]

    def relocations(self) -> Iterator[tuple[int, int, int, int]]:
        """The place, the type, the number of the symbol and the addend of each."""
        for section in self.sections:
            if section.kind == _RELA and section.info in self.places:
                for offset, kind, symbol, addend in _RELOCATION.iter_unpack(self.bytes_of(section)):
                    yield self.places[section.info] + offset, kind, symbol, addend


class _Linker:
    """The image has code and constants, stubs, the table, and then variables on pages of their own."""

    def __init__(self, objects: Sequence[_Object]) -> None:
        self._architecture = architecture = objects[0].architecture
        self._bytes, self._addresses = bytearray(), list[tuple[int, str]]()
        self._place(objects, _PROGBITS, _ALLOC)
        shared = dict.fromkeys(name for each in objects for name, is_global, *_ in each.symbols if is_global)
        self._stubs = {name: self._append(architecture.stub, 4) for name in shared}
        self._table = {name: self._append(bytes(_WORD), _WORD) for name in shared}
        code_end, variables_at = len(self._bytes), self._append(b"", architecture.largest_page)
        self._place(objects, _PROGBITS, _ALLOC | _WRITE)
        variables_end = len(self._bytes)
        self._place(objects, _NOBITS, _ALLOC | _WRITE)
        self._exports = {
            name: each.places[section] + offset
            for each in objects
            for name, is_global, section, offset in each.symbols
            if is_global and section != _UNDEFINED
        }
        for name in shared:
            self._point(self._table[name], name, self._exports.get(name), 0)
            for offset, kind, addend in architecture.stub_relocations:
                self._relocate(self._stubs[name] + offset, kind, name, None, addend)
        for each in objects:
            for place, kind, symbol, addend in each.relocations():
                name, _, section, offset = each.symbols[symbol]
                target = self._exports.get(name) if section == _UNDEFINED else each.places[section] + offset
                self._relocate(place, kind, name, target, addend)
        code, variables = bytes(self._bytes[:code_end]), bytes(self._bytes[variables_at:variables_end])
        tables = tuple(self._addresses), tuple(self._exports.items())
        self.image = Image(code, variables, variables_at, len(self._bytes), *tables)

    def _append(self, content: bytes, alignment: int) -> int:
        self._bytes += bytes(-len(self._bytes) % max(alignment, 1)) + content
        return len(self._bytes) - len(content)

    def _place(self, objects: Sequence[_Object], kind: int, flags: int) -> None:
        for each in objects:
            for number, section in enumerate(each.sections):
                if (section.kind, section.flags & (_ALLOC | _WRITE)) == (kind, flags):
                    content = each.bytes_of(section).ljust(section.size, b"\0")
                    each.places[number] = self._append(content, section.alignment)

    def _point(self, place: int, name: str, target: int | None, addend: int) -> None:
        struct.pack_into("<q", self._bytes, place, (target or 0) + addend)
        self._addresses.append((place, name if target is None else SELF))

    def _relocate(self, place: int, kind: int, name: str, target: int | None, addend: int) -> None:
        """`target` is None for a symbol outside the image."""
        if kind not in self._architecture.relocations:
            raise InternalError(f"the machine code has a relocation of the unknown type {kind}, to '{name}'")
        encode, by_way_of = self._architecture.relocations[kind]
        if encode is None:
            self._point(place, name, target, addend)
            return
        if by_way_of == "table" or (by_way_of == "stub" and target is None):
            target = (self._table if by_way_of == "table" else self._stubs).get(name)
        if target is None:
            raise InternalError(f"the machine code is not position-independent where it refers to '{name}'")
        (bits,) = struct.unpack_from("<I", self._bytes, place)
        struct.pack_into("<I", self._bytes, place, bits | encode(target + addend, place))


def link(objects: Sequence[bytes]) -> Image:
    """What no object defines is left for the loader to find in the process."""
    return _Linker([_Object(content) for content in objects]).image
