"""A kernel being written: the code of one thread, with the GPU's own instructions."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from graphkiln.backends.llvm.code import Function, Module
from graphkiln.backends.llvm.dims import emit_dim
from graphkiln.backends.llvm.values import Val, bits_of
from graphkiln.dialects.loop.staging import WARP, WIDEST_ACCESS
from graphkiln.dialects.loop.target import GpuTarget
from graphkiln.ir import dims
from graphkiln.ir.dims import Dim, Shape, Symbol

_FAR = 1 << 30


def new_module(target: GpuTarget) -> Module:
    return Module(
        '"denormal-fp-math-f32"="preserve-sign"', native_half=True, bfloat_lanes=int(target.is_ampere_or_later)
    )


class Kernel(Function):
    """Takes pointers to write, pointers to read, the values of `extents`, and `given` more. Its grid is a line."""

    def __init__(
        self,
        module: Module,
        target: GpuTarget,
        name: str,
        threads: int,
        written: int,
        read: int,
        extents: Sequence[Dim],
        given: int = 0,
    ) -> None:
        # What is written is not `noalias`, or LLVM could keep it in registers across a barrier.
        pointer = f"ptr align {WIDEST_ACCESS}"
        declared = [pointer] * written + [f"{pointer} noalias readonly"] * read + ["i64"] * (len(extents) + given)
        signature = ", ".join(f"{type_} %a{position}" for position, type_ in enumerate(declared))
        header = f'ptx_kernel void @{name}({signature}) #0 convergent "nvvm.maxntid"="{threads}"'
        super().__init__(module, name, "void", [type_.split()[0] for type_ in declared], header)
        module.functions[name] = self
        self.target = target
        self.threads = threads
        self.shared_bytes = 0
        self._halves: dict[str, Val] = {}
        self.outputs, self.inputs = self.arguments[:written], self.arguments[written : written + read]
        self.known.update(zip(extents, self.arguments[written + read :]))
        self.given = self.arguments[len(declared) - given :]
        self.thread, self.block = (
            self.call(f"llvm.nvvm.read.ptx.sreg.{register}.x", "i32").convert("zext", "i64")
            for register in ("tid", "ctaid")
        )

    def prefer_registers(self) -> None:
        """Tell the assembler not to spill for the sake of running more blocks at once."""
        self._header += ' "nvvm.minctasm"="1"'

    def forbid_unrolling(self) -> None:
        """Tell the assembler so, at the very start of a loop's body."""
        self.do('call void asm sideeffect ".pragma \\22nounroll\\22;", ""()')

    def dim(self, dim: Dim) -> Val:
        return emit_dim(self, dim)

    def index(self, value: Val, extent: Dim | None = None) -> Dim:
        """A symbol for `value`, which is below `extent`, so that offsets made of it can be compared and simplified."""
        if extent == 1 or value.known is not None:
            return value.known or 0
        symbol = Symbol("t", extent=extent)
        self.known[symbol] = value
        return symbol

    def split(self, value: Val, extents: Shape) -> list[Dim]:
        """The row-major coordinates of `value`, which is below the product of `extents`."""
        coordinates: list[Dim] = []
        for extent in reversed(extents[1:]):
            count = self.dim(extent)
            coordinates.append(self.index(value % count, extent))
            value = value // count
        return [self.index(value, extents[0]), *reversed(coordinates)] if extents else []

    def below(self, position: Dim, limit: Dim) -> Val | None:
        """Whether `position < limit`, or None if it always is."""
        if dims.known_le(position + 1, limit):
            return None
        key = ("below", position, limit)
        if key not in self.known:
            self.known[key] = self.dim(position) < self.dim(limit)
        return self.known[key]

    def is_natural(self, margin: Dim, counter: Symbol) -> Val:
        """Whether `margin >= 0`. In the loop of `counter` that is one 32-bit comparison, if its terms are small."""
        terms = dims.terms_of(margin).items()
        moving = dims.from_terms({term: k for term, k in terms if any(counter in atom.symbols for atom in term)})
        if moving == 0 or max(map(abs, dims.bounds(moving))) >= _FAR:
            return self.dim(margin) >= 0
        if (key := ("natural", margin)) not in self.known:
            sides = self.dim(moving), self.dim(moving - margin).max(-_FAR).min(_FAR)
            value, least = (self.opaque(side.resize("i32", signed=True)) for side in sides)
            self.known[key] = value >= least
        return self.known[key]

    def opaque(self, x: Val) -> Val:
        """The same value, which LLVM does not take apart."""
        return self.emit(f'call {x.type} asm "", "=r,0"({x}) memory(none) willreturn', x.element)

    def all_of(self, *conditions: Val | None) -> Val | None:
        """Their conjunction, which is the same `Val` for the same conditions. None stands for true."""
        present = {condition.ref: condition for condition in conditions if condition is not None}
        result: Val | None = None
        for _, condition in sorted(present.items()):
            if result is not None:
                key = ("and", result.ref, condition.ref)
                condition = self.known.get(key) or self.known.setdefault(key, result & condition)
            result = condition
        return result

    @contextmanager
    def only_if(self, condition: Val | None) -> Iterator[None]:
        if condition is None:
            yield
        else:
            with self.when(condition):
                yield

    def cases(self, flag: Dim) -> Iterator[bool]:
        """Emit the block for a flag of 0 and for a flag of 1, or for the one that it is known to be."""
        for case in (False, True):
            if flag != int(not case):
                with self.only_if(None if flag == int(case) else self.dim(flag).eq(int(case))):
                    yield case

    def widen_half(self, bits: Val) -> Val:
        # Were LLVM to see f16 values, it would compute on them with instructions that flush f16's own denormals.
        x = self.emit(f'call float asm "cvt.f32.f16 $0, $1;", "=f,h"({bits}) memory(none) willreturn', "float")
        self._halves[x.ref] = bits
        return x

    def narrow_half(self, x: Val) -> Val:
        convert = f'call i16 asm "cvt.rn.f16.f32 $0, $1;", "=h,f"({x}) memory(none) willreturn'
        return self._halves.get(x.ref) or self.emit(convert, "i16")

    def reciprocal(self, x: Val) -> Val:
        return self.call("llvm.nvvm.rcp.approx.ftz.f", "float", x)

    def quotient(self, x: Val, divisor: Val) -> Val:
        """An exact division would also test for extreme operands, and branch."""
        inverse = self.reciprocal(divisor)
        guess = x * inverse
        return (-guess).fma(divisor, x).fma(inverse, guess)  # the correction keeps `x / x` at 1

    def multiply_add(self, x: Val, y: Val, total: Val) -> Val:
        if total.is_float:
            return x.fma(y, total)
        # LLVM would regroup a chain of integer sums, and then hold all their factors in registers at once.
        instruction = 'asm "mad.lo.s32 $0, $1, $2, $3;", "=r,r,r,r"'
        return self.emit(f"call i32 {instruction}({x}, {y}, {total}) memory(none) willreturn", "i32")

    def shared(self, size: int, start: int | None = None) -> Val:
        """Bytes of the block's shared memory: new ones, or those from `start` on, whose earlier use is over."""
        start = self.shared_bytes if start is None else start
        self.shared_bytes = max(self.shared_bytes, -(-(start + size) // WIDEST_ACCESS) * WIDEST_ACCESS)
        self.module.globals["shared_memory"] = "external addrspace(3) global [0 x i8], align 128"
        return Val(self, "ptr", 1, "addrspacecast (ptr addrspace(3) @shared_memory to ptr)").at(start)

    def zeros(self) -> Val:
        """Global memory to read in place of an element that is not there."""
        # Were it constant, LLVM would turn each choice of address back into a branch.
        kind = "internal addrspace(1) externally_initialized global"
        self.module.globals["zeros"] = f"{kind} [{WIDEST_ACCESS} x i8] zeroinitializer, align {WIDEST_ACCESS}"
        return Val(self, "ptr", 1, "addrspacecast (ptr addrspace(1) @zeros to ptr)")

    def barrier(self) -> None:
        self.call("llvm.nvvm.barrier.cta.sync.aligned.all", "void", self.const(0, "i32"))

    def shuffle(self, mode: str, value: Val, distance: int) -> Val:
        """The value in another lane of the warp: `lane ^ distance` for "bfly", `lane - distance` for "up"."""
        bits = bits_of(value.element)
        whole = value.bitcast(f"i{bits}")
        wide = f"i{max(bits, 32)}"
        controls = [self.const(n, "i32") for n in (distance, 0 if mode == "up" else WARP - 1)]
        result = self.const(0, wide)
        for shift in range(0, bits, 32):
            word = (whole >> shift).resize("i32", signed=False)
            moved = self.call(f"llvm.nvvm.shfl.sync.{mode}.i32", "i32", self.const(-1, "i32"), word, *controls)
            result |= moved.resize(wide, signed=False) << shift
        return result.resize(f"i{bits}", signed=False).bitcast(value.element)

    def in_space(self, pointer: Val, space: int) -> Val:
        """The pointer as the intrinsics for global (1) or shared (3) memory take it."""
        return pointer.convert("addrspacecast", f"ptr addrspace({space})")

    def call_for_many(self, intrinsic: str, element: str, count: int, *arguments: Val) -> list[Val]:
        """An intrinsic that returns a structure of `count` values."""
        bundle = self.call(intrinsic, "{" + ", ".join([element] * count) + "}", *arguments)
        return [self.emit(f"extractvalue {bundle}, {position}", element) for position in range(count)]

    def start_copy(self, target: Val, source: Val, guard: Val | None) -> None:
        """Begin to copy 16 bytes from global to shared memory. Where the guard fails, they become zeros."""
        name, pointers = "llvm.nvvm.cp.async.cg.shared.global.16", (self.in_space(target, 3), self.in_space(source, 1))
        if guard is None:
            self.call(name, "void", *pointers)
        else:
            # LLVM would make its own select on a conjunction into a chain of them.
            size = f'call i32 asm "selp.b32 $0, {WIDEST_ACCESS}, 0, $1;", "=r,b"({guard}) memory(none) willreturn'
            self.call(f"{name}.s", "void", *pointers, self.emit(size, "i32"))

    def commit_copies(self) -> None:
        """Make one group of the copies begun since the last."""
        if self.target.is_ampere_or_later:
            self.call("llvm.nvvm.cp.async.commit.group", "void")

    def await_copies(self, unfinished: int = 0) -> None:
        """Wait until all but the newest groups of the whole block's copies can be read."""
        if self.target.is_ampere_or_later:
            self.call("llvm.nvvm.cp.async.wait.group", "void", self.const(unfinished, "i32"))
        self.barrier()
