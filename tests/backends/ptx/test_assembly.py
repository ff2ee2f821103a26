"""NVIDIA's assembler takes a sample of every kernel family, and keeps the heavy ones in registers."""

import subprocess

import numpy as np
import pytest

from graphkiln.dialects.loop.target import GpuTarget
from graphkiln.dialects.prim import scalars
from graphkiln.dialects.prim.rescaling import FMA, SATURATE
from graphkiln.ir import TensorType
from graphkiln.ir.dims import Symbol
from graphkiln.ir.types import BF16, F16, F32, F64, I8, I16, I32, U8
from support.gpu import assemble, find_ptxas
from support.gpu_programs import (
    attention,
    convolution,
    dense,
    layer_norm,
    max_pool,
    narrow_convolution,
    narrow_product,
    product,
    softmax,
    whole_range,
)
from support.programs import build, listing_for, type_of


def contractions(dtype):
    def body(b, x, w, bias, image, filters, q):
        return [dense(b, x, w, bias), convolution()(b, image, filters), attention(b, q, q, q)]

    shapes = [(Symbol(), 768), (768, 3072), (3072,), (32, 28, 28, 128), (3, 3, 128, 128), (8, 512, 12, 64)]
    return build(body, *(TensorType(shape, dtype) for shape in shapes))


def products_in(usage):
    return [name for name in usage if not name.endswith("parts")]


@pytest.mark.parametrize(
    ("arch", "dtype", "tf32"),
    [
        ("sm_75", F16, 0),
        ("sm_80", F16, 0),
        ("sm_80", F32, 0),
        ("sm_80", F32, 1),
        ("sm_90", BF16, 0),
        ("sm_120", F16, 0),
    ],
    ids=str,
)
def test_contractions_do_not_spill(arch, dtype, tf32):
    usage = assemble(listing_for(GpuTarget.named(arch, tf32=bool(tf32)), contractions(dtype), "ptx"), arch)
    assert (
        len(products_in(usage)) == 4 and {name: use.local_bytes for name, use in usage.items() if use.local_bytes} == {}
    )


@pytest.mark.parametrize(
    ("arch", "left", "right"),
    [("sm_75", U8, I8), ("sm_80", I8, I8), ("sm_90", U8, I8), ("sm_80", F32, I8), ("sm_90", I16, I16)],
    ids=str,
)
def test_narrow_products_do_not_spill(arch, left, right):
    def body(b, x, image, scales):
        w, filters = (b.constant(whole_range(shape, right)) for shape in [(768, 256), (7, 7, 3, 256)])
        sums = narrow_product(b, x, w), narrow_convolution(2)(b, image, filters)
        return [b.emit(SATURATE, b.apply(FMA, b.cast(y, F32), scales, 0.5), dtype=U8) for y in sums]

    inputs = TensorType((Symbol(), 768), left), TensorType((8, 224, 224, 3), left), TensorType((256,), F32)
    usage = assemble(listing_for(GpuTarget.named(arch), build(body, *inputs), "ptx"), arch)
    assert (
        len(products_in(usage)) == 3 and {name: use.local_bytes for name, use in usage.items() if use.local_bytes} == {}
    )


def sass_of(body, *shapes):
    ptx = listing_for(GpuTarget.named("sm_90"), build(body, *(TensorType(shape, F16) for shape in shapes)), "ptx")
    (usage,) = assemble(ptx, "sm_90", disassemble=True).values()
    return usage.sass


@pytest.mark.parametrize(
    ("body", "shapes"), [(product(), [(4096, 4096)] * 2), (convolution(), [(64, 28, 28, 128), (3, 3, 128, 128)])]
)
def test_tensor_cores_take_their_operands_where_they_were_loaded(body, shapes):
    mix = sass_of(body, *shapes).main_loop().mix()
    assert mix["mma"] == 64 and mix["move"] <= 4


def test_gelu_in_f16_keeps_up_with_an_h100s_memory():
    def gelu(b, x):
        return b.mul(b.mul(x, 0.5), b.add(b.apply(scalars.ERF, b.div(x, 2**0.5)), 1))

    code = sass_of(gelu, (4096, 4096))
    assert len(code) / (code.bytes_moved("STG") // F16.size) <= 42


@pytest.mark.parametrize("arch", ["sm_80", "sm_90"])
def test_the_other_families_assemble(arch):
    def body(b, x, scale, image, rows, wide):
        b.check(b.lt(rows, 9), "row ", rows)
        functions = (scalars.SIN, scalars.LGAMMA, scalars.ERF, scalars.ATAN, scalars.ASINH)
        return [
            *(softmax(b, x), layer_norm(b, x, scale), b.transpose(x, (1, 0)), max_pool(b, image)),
            *(b.scan(x, 1), b.argsort(x), b.scatter(x, rows, b.gather(x, rows), "add"), b.dims(rows.shape)),
            *(b.apply(function, wide) for function in functions),
            *(b.apply(function, wide, b.neg(wide)) for function in (scalars.POW, scalars.REM)),
        ]

    arrays = [np.zeros(shape, np.float32) for shape in [(64, 768), (768,), (1, 8, 8, 16)]]
    function = build(body, *arrays, TensorType((Symbol(),), I32), TensorType((100,), F64))
    ptx = listing_for(GpuTarget.named(arch), function, "ptx")
    assert len(assemble(ptx, arch)) > 15 and ".extern .func" not in ptx


def gated(b, x, bias):
    shifted = b.add(x, bias)
    return b.mul(shifted, b.apply(scalars.SIGMOID, shifted))


def row_norms(b, x, bias):
    shifted = b.add(x, bias)
    return b.apply(scalars.SQRT, b.reduce(b.mul(shifted, shifted), [1]))


@pytest.mark.parametrize("arch", ["sm_80", "sm_90"])
@pytest.mark.parametrize(("body", "instruction"), [(gated, "rcp.approx"), (row_norms, "sqrt.rn")])
def test_fused_kernels_assemble_for_a_gpu(body, instruction, arch, tmp_path):
    x = np.ones((4, 100), np.float32)
    ptx = listing_for(GpuTarget.named(arch), build(body, type_of(x, [0]), x[0]), "ptx")
    assert ptx.count(".entry") == 1 and instruction in ptx and "%tid.x" in ptx
    (tmp_path / "fused.ptx").write_text(ptx)
    subprocess.run([find_ptxas(), f"-arch={arch}", "fused.ptx", "-o", "fused.cubin"], cwd=tmp_path, check=True)
    assert (tmp_path / "fused.cubin").read_bytes().startswith(b"\x7fELF")
