"""Fused elementwise and reduction kernels as PTX, from the same formulas as the CPU's.

Each thread computes whole elements of the result, and neighbouring threads compute neighbouring elements.
"""

from __future__ import annotations

from graphkiln.backends.llvm.code import Function, Module
from graphkiln.backends.llvm.dims import emit_dim
from graphkiln.backends.llvm.evaluator import Evaluator
from graphkiln.backends.llvm.toolchain import Machine
from graphkiln.backends.llvm.values import Val
from graphkiln.backends.nests import Generaliser, nests_in
from graphkiln.ir import dims
from graphkiln.ir.core import Operation
from graphkiln.ir.errors import UnimplementedError


def kernel_ptx(kernel: Operation, name: str, arch: str) -> str:
    """PTX for `name(output, arguments..., extents...)`, which may be launched with any one-dimensional grid."""
    _, body, parameters = Generaliser()(kernel)
    module = Module('"denormal-fp-math-f32"="preserve-sign"', native_half=True)
    pointers = 1 + len(body.arguments)
    f = module.define(name, "void", ["ptr"] * pointers + ["i64"] * len(parameters), linkage="ptx_kernel")
    f.known.update(zip(parameters.values(), f.arguments[pointers:]))
    first = _register(f, "ctaid") * _register(f, "ntid") + _register(f, "tid")
    threads = _register(f, "nctaid") * _register(f, "ntid")
    for nest in nests_in(body):
        loops, store = nest.loops()
        evaluator = Evaluator(f, f.arguments[1:pointers], vector_bytes=0)
        with f.loop(first, emit_dim(f, dims.product(loop.count for loop in loops)), threads) as element:
            for depth, loop in enumerate(loops):
                evaluator.hoist(store.roots)  # a reduction may reuse an inner loop's variable, so it must come first
                inside = emit_dim(f, dims.product(inner.count for inner in loops[depth + 1 :]))
                f.known[loop] = element // inside % emit_dim(f, loop.count)
            evaluator.store(f.arguments[0], store.place.dim, store.value.dtype, evaluator.value(store.value))
    if external := module.external_functions():
        raise UnimplementedError(f"a GPU has no C library to provide {', '.join(external)}", kernel.location)
    return Machine("nvptx64-nvidia-cuda", arch, "+ptx80").assembly(module.text())


def _register(f: Function, name: str) -> Val:
    return f.call(f"llvm.nvvm.read.ptx.sreg.{name}.x", "i32").convert("zext", "i64")
