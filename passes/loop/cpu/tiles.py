"""The shape of a register tile, which packing and scheduling must agree on."""

from __future__ import annotations

from graphkiln.dialects.loop.target import CpuTarget
from graphkiln.ir.dims import Dim
from graphkiln.passes.loop.cpu import tuning


def widest_panel(target: CpuTarget) -> int:
    return target.registers // tuning.REGISTERS_FOR_A_PANEL_VECTOR


def tile_rows(vectors: int, target: CpuTarget) -> int:
    """As many as leave registers for one row of the panel, a broadcast element and a product."""
    return min(tuning.MOST_TILE_ROWS, (target.registers - vectors - 2) // vectors)


def step_cost(columns: int, lanes: int, vectors: int) -> float:
    """The multiplications for one element of the left side, with panels of so many vectors."""
    return -(-columns // (vectors * lanes)) * vectors * tuning.LOAD_PENALTY.get(vectors, 1.0)


def best_panel_vectors(columns: Dim, lanes: int, most: int) -> int:
    """The width that wastes least on padding and on loads."""
    if not isinstance(columns, int):
        return min(2, most)
    return min(range(1, most + 1), key=lambda vectors: step_cost(columns, lanes, vectors))
