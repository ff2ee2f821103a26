"""Kernels, and the operations and attributes that say where values are kept."""

from __future__ import annotations

from collections.abc import Sequence

from graphkiln.dialects.prim.control import YIELD
from graphkiln.dialects.prim.primitive import Primitive, require
from graphkiln.dialects.prim.sources import CONSTANT, DIMS
from graphkiln.dialects.prim.views import RESHAPE
from graphkiln.ir import dims
from graphkiln.ir.core import Operation, Region, Value
from graphkiln.ir.kinds import OpKind, Trait, register_kind
from graphkiln.ir.location import Location
from graphkiln.ir.types import ListType, TensorType, lives_on_host


class _Kernel(OpKind):
    """Primitives that run as one piece of generated code. Only its operands and its result are in memory."""

    def verify(self, op: Operation) -> None:
        require(len(op.regions) == 1 and len(op.results) == 1, "a kernel has one region and one result")
        (body,) = op.regions
        for what, inner, outer in (
            ("arguments", body.arguments, op.operands),
            ("yielded value", body.terminator.operands, op.results),
        ):
            require([v.type for v in inner] == [v.type for v in outer], f"the kernel's {what} must have its own types")


KERNEL = _Kernel("loop.kernel", Trait.PURE | Trait.ISOLATED)
register_kind(KERNEL)

STAGE = _Kernel("loop.stage", Trait.PURE | Trait.ISOLATED)
"""A kernel inside a depth-first kernel, whose result is in memory only a few lines at a time unless it is the last."""
register_kind(STAGE)

ALIAS = Primitive("loop.alias", RESHAPE.infer, RESHAPE.evaluate)
"""The operand's memory, under another shape."""

COPY = Primitive("loop.copy", lambda x: x.type, lambda x: x)
"""The operand in memory of its own."""

RELEASE = Primitive("loop.release", lambda x: None, lambda x: None, traits=Trait.NONE)
"""Tells the host that the memory which it lent for the operand is no longer read."""

LONGEST_CHAIN = 256
"""Of operations in a kernel. Its formulas are built by recursion."""

ARENA = "loop.arena"
"""An attribute of a function: the bytes that its values of known size share."""
ARENA_ALIGNMENT = 64

SLOTS = "loop.slots"
"""An attribute of a function: for each of its slots, `"lent"` or the `slot_kind` of its values."""

BUFFERS = "loop.buffers"
"""An attribute with a pair for each result: `("arena", byte offset)`, `("slot", number)` or `("result", position)`.

A slot is memory that grows on demand and is kept between calls. A loop's carried values share its results' buffers.
`("lent", number)` is a slot that points to memory of the host's. A result may have the place of an operand.
"""

CONSUMES = "loop.consumes"
"""An attribute with the positions of the list operands that nothing reads afterwards, and so may change in place."""

ITERATION = "loop.iteration"
"""An attribute of a loop: one of the symbols that it binds, whose value is how many times the body has run."""

BAND_BYTES = "loop.band_bytes"
"""An attribute of a kernel with stages: about how much they hand on for one band."""

APART = "loop.apart"
"""Marks an operation that must have a kernel of its own, not join its reader's."""

UNROUNDED = "loop.unrounded"
"""Marks a scalar operation of mixed precision's making, whose 16-bit result may stay in f32 inside its kernel."""

LARGEST_PRINTED_CONSTANT = 1024
"""In elements. The text of a planned function leaves out larger ones."""


def slot_kind(value: Value) -> str:
    """Slots of different kinds hold differently shaped contents, and are never exchanged."""
    if isinstance(value.type, ListType):
        return "list" if value.type.element.dtype.is_numeric else "host"
    return "host" if lives_on_host(value.type) else "tensor"


def arena_bytes(value: Value) -> int | None:
    """What it takes of the arena, or None if it cannot be there."""
    # Beside an extent of 0 the size is known, but a symbolic extent still needs a buffer that records it.
    if not isinstance(value.type, TensorType) or lives_on_host(value.type) or not value.type.is_static:
        return None
    size = dims.product(value.shape) * value.dtype.size
    return -(-max(size, 1) // ARENA_ALIGNMENT) * ARENA_ALIGNMENT if isinstance(size, int) else None


def needs_kernel(op: Operation) -> bool:
    """Whether it computes a tensor in native memory from others, which only a kernel can do."""
    if not isinstance(op.kind, Primitive) or not op.results or op.kind in (ALIAS, COPY, CONSTANT, DIMS):
        return False
    return all(isinstance(v.type, TensorType) and not lives_on_host(v.type) for v in (*op.operands, op.result))


def source_of(value: Value) -> Value:
    while alias := value.defined_by(ALIAS):
        value = alias.operands[0]
    return value


def stages_in(body: Region) -> list[Operation]:
    """Those of a depth-first kernel. Any other has none."""
    return [op for op in body if op.kind is STAGE] if body.terminator.operands[0].defined_by(STAGE) else []


def outline(root: Operation, members: Sequence[Operation]) -> Operation:
    """Replace `root` by a kernel with a copy of each of `members`."""
    body = Region()
    inner: dict[Value, Value] = {}
    operands: list[Value] = []
    for op in members:
        for operand in op.operands:
            if operand not in inner:
                operands.append(operand)
                inner[operand] = body.add_argument(operand.type)
        body.insert(op.clone(inner))
    body.insert(Operation(YIELD, [inner[root.result]]))
    location = Location.fuse(op.location for op in members if op.kind is not CONSTANT)
    kernel = Operation(KERNEL, operands, [root.result.type], regions=[body], location=location)
    assert root.parent is not None
    root.replace_with(root.parent.insert(kernel, root).results)
    return kernel


def is_in_kernel(op: Operation) -> bool:
    """A kernel's body is final: its schedule was chosen for it."""
    return op.parent is not None and op.parent.parent is not None and op.parent.parent.kind in (KERNEL, STAGE)


def is_mixed_precision(body: Region) -> bool:
    """Whether mixed precision chose the 16-bit types here. A user's own 16-bit arithmetic rounds at every step."""
    return any(op.attrs.get("inserted") for op in body.walk())
