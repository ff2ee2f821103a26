"""Chooses the schedule of a loop nest for a CPU."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence

from graphkiln.dialects.loop import formulas, rows, strides
from graphkiln.dialects.loop.contractions import (
    DEPTHWISE,
    MATMUL,
    PACKED_CONV,
    WINOGRAD_CONV,
    WINOGRAD_OUTPUT,
    lane_bytes,
)
from graphkiln.dialects.loop.formulas import Accumulated, Formula, Indexed, Reduction
from graphkiln.dialects.loop.indexing import Loop
from graphkiln.dialects.loop.lines import Lines
from graphkiln.dialects.loop.nests import Loops, Nest, Store
from graphkiln.dialects.loop.products import Product, panel_element, product_of
from graphkiln.dialects.loop.row_formulas import row_formula
from graphkiln.dialects.loop.schedules import cpu
from graphkiln.dialects.loop.schedules.records import Schedule
from graphkiln.dialects.loop.selecting import TOP
from graphkiln.dialects.loop.sides import score_of, sides_of_attention
from graphkiln.dialects.loop.target import CACHE_LINE, CpuTarget
from graphkiln.dialects.loop.tiled import ATTENTION, is_monotonic
from graphkiln.dialects.loop.winograd import WINOGRAD_INPUT
from graphkiln.dialects.prim.fourier import RFFT
from graphkiln.dialects.prim.movement import SCATTER
from graphkiln.dialects.prim.reductions import ARGSORT, SCAN
from graphkiln.dialects.prim.suppression import SUPPRESS
from graphkiln.ir import dims
from graphkiln.ir.core import Operation, Value
from graphkiln.ir.dims import Dim
from graphkiln.ir.kinds import OpKind
from graphkiln.ir.types import F32, I8, I16, U8
from graphkiln.passes.loop.cpu import tiles, tuning
from graphkiln.passes.loop.cpu.tuning import GRAIN_CYCLES


def choose(nest: Nest, target: CpuTarget) -> Schedule:
    if nest.head is not None:
        return _BY_HEAD[nest.head.kind](nest, nest.head, target)
    if nest.is_stage:
        loops, store = Lines.required(nest).within()
        return cpu.ByLines(_unroll(store.roots, loops[-1], target) if loops else 1)
    return _plain(nest, target)


def _unroll(
    roots: Sequence[Formula], loop: Loop, target: CpuTarget, most: int = 4, kept: Collection[Formula] = ()
) -> int:
    """The vectors in a step of the loop, a divisor of `most`. Several at once hide latency."""
    natural, count = strides.natural_width(roots, target.vector_bytes), loop.count
    varying = [f for f in formulas.walk(roots, lambda f: loop in f.loops and f not in kept) if loop in f.loops]
    is_heavy = sum(formula.cost for formula in varying) > tuning.HEAVY_BODY
    offsets = [f.dim for f in varying if isinstance(f, Indexed) and not isinstance(f, Accumulated)]
    for vectors in () if natural == 1 else (2,) if is_heavy else (4, 2):
        width = vectors * natural
        suits = count >= width and count % width <= natural if isinstance(count, int) else vectors == 2
        steps = (strides.lane_stride(offset, loop, width) for offset in offsets)
        if suits and most % vectors == 0 and not any(map(strides.is_scattered, steps)):
            return vectors
    return 1


def _plain(nest: Nest, target: CpuTarget) -> Schedule:
    plain = nest.plain
    loops, store, reductions = plain.loops, plain.store, plain.reductions
    if not nest.reduces and (down := _transposed_loop(plain, target.vector_bytes // 4)):
        return cpu.Transpose(GRAIN_CYCLES, plain.first_axes[down.depth])
    across = bool(loops) and not any(_runs_along_rows(r, loops[-1]) for r in reductions if loops[-1] in r.loops)
    lanes, unroll = ("result", _unroll(store.roots, loops[-1], target)) if across else ("reduction", 1)
    unrolls, keeps = _reduction_steps(nest, target, across)
    if not loops or plain.around_reductions < len(loops):
        return cpu.Rows(GRAIN_CYCLES, lanes, unroll, unrolls, keeps)
    natural, work = strides.natural_width(store.roots, target.vector_bytes), formulas.work_of(store.value) + 1
    cut = len(loops) - 1
    while cut and dims.known_le(work * _steps(loops[cut:]), tuning.INSTRUCTIONS_IN_WHOLE_LOOPS):
        cut -= 1
    if inner := loops[cut + 1 :]:
        work *= _steps(inner[:-1]) * dims.maximum(inner[-1].count, natural)
    elif across:
        work *= unroll * natural
    chunk = max(tuning.INSTRUCTIONS_IN_A_CHUNK // work, 1) if isinstance(work, int) else 1
    return cpu.Map(GRAIN_CYCLES, lanes, unroll, unrolls, plain.first_axes[cut], chunk)


def _steps(loops: Sequence[Loop]) -> Dim:
    return dims.product(loop.count for loop in loops)


def _transposed_loop(plain: Loops, lanes: int) -> Loop | None:
    """An outer loop along which some loads are contiguous that are not so along the last."""
    loops = plain.loops
    if len(loops) < 2 or dims.known_le(loops[-1].count + 1, lanes // 2):
        return None
    loads = strides.loads_in(plain.store.roots)
    loads = [load for load in loads if strides.lane_stride(load.dim, loops[-1], lanes) not in (0, 1)]
    for loop in reversed(loops[:-1]):
        down = strides.column_reads(loads, loop, loops[-1], lanes)
        if 0 < len(down) <= tuning.MOST_TRANSPOSED_OPERANDS and not dims.known_le(loop.count + 1, lanes // 2):
            return loop
    return None


def _runs_along_rows(reduction: Reduction, result_loop: Loop) -> bool:
    """Whether the reduction's own last loop suits the lanes better than the result's last loop."""
    if not reduction.over or dims.known_le(reduction.over[-1].count + 1, tuning.SHORTEST_VECTORISED_ROW):
        return False
    offsets = [load.dim for load in strides.loads_in(reduction.operands)]
    own, other = (
        sum(strides.lane_stride(offset, loop, tuning.SHORTEST_VECTORISED_ROW) not in (0, 1) for offset in offsets)
        for loop in (reduction.over[-1], result_loop)
    )
    return own < other


def _reduction_steps(nest: Nest, target: CpuTarget, across: bool) -> tuple[tuple[int, ...], tuple[bool, ...]]:
    """For each reduction, the vectors in a step and whether it keeps a value in the result's row."""
    plain, unrolls, keepers = nest.plain, dict[Operation | None, int](), set[Operation | None]()
    passes, kept = rows.row_passes(plain), list[Formula]()
    for reduction in plain.reductions:
        is_pass = reduction in passes
        if reduction.over and (is_pass or not across or plain.loops[-1] not in reduction.loops):
            unrolls[reduction.source] = _unroll(reduction.operands, reduction.over[-1], target, kept=kept)
        best = rows.costliest_to_keep(plain, passes[passes.index(reduction) :], kept) if is_pass else None
        if best is not None and rows.cost_in_row(best, kept) >= tuning.LEAST_COST_WORTH_KEEPING:
            keepers.add(reduction.source)
            kept = [best]
    return tuple(unrolls.get(op, 1) for op in nest.reduces), tuple(op in keepers for op in nest.reduces)


def _scatter(nest: Nest, op: Operation, target: CpuTarget) -> Schedule:
    updates, row_bytes = row_formula(op.operands[2]), dims.product(op.result.shape[1:]) * op.result.dtype.size
    is_narrow = not updates.loops or dims.known_le(row_bytes + 1, tuning.FEWEST_BYTES_IN_A_BANDED_ROW)
    if is_narrow or dims.known_le(updates.row.count, tuning.MOST_SERIAL_UPDATES):
        return cpu.Serial()
    unroll = _unroll([updates.element], updates.loops[-1], target)
    return cpu.Bands(GRAIN_CYCLES, target.l2_bytes, unroll)


def _tournament(keys: Value) -> Schedule:
    """The narrowest tree whose leaves are no longer than its nodes are wide."""
    return cpu.Tournament(GRAIN_CYCLES, next((n for n in (4, 8, 16, 32) if dims.known_le(keys.shape[-1], n**3)), 64))


def _register_tile(packed: Value, target: CpuTarget) -> tuple[int, int]:
    vectors = cpu.panel_vectors(packed, target)
    return tiles.tile_rows(vectors, target), vectors


def _gemm(nest: Nest, op: Operation, target: CpuTarget) -> cpu.Gemm:
    product, packed = product_of(op), op.operands[1]
    _, store = nest.epilogue(product.index, (product.batch, product.row, product.column))
    tile_rows, vectors = tile = _register_tile(packed, target)
    lanes, packs = target.vector_bytes // lane_bytes(packed), packed.op is not None
    row_bytes = vectors * lanes * packed.dtype.size
    room = target.l2_bytes // tuning.STRETCHES_IN_L2
    stretch_bytes = tuning.MOST_PACKED_STRETCH_BYTES if packs else min(room, tuning.MOST_STRETCH_BYTES)
    stretch = max(stretch_bytes // row_bytes, 1)
    tap_step, depth_step = _stretch(product, stretch, max(lanes, tuning.DEPTH_UNROLL) if packs else tuning.DEPTH_UNROLL)
    streams = not packs and not dims.known_le(dims.product(packed.shape[-3:]) * packed.dtype.size, room)
    block_rows = tuning.MOST_BLOCK_ROWS if packs or streams else tuning.BLOCK_ROWS_WITH_SMALL_WEIGHTS
    in_registers = (
        (tap_step, depth_step) == (product.taps, product.depth)
        and (product.column.count % (vectors * lanes) == 0 or target.has_masks)
        and _suits_registers(product, store, tile_rows)
    )
    return cpu.Gemm(
        grain=GRAIN_CYCLES,
        tile=tile,
        unroll=tuning.DEPTH_UNROLL,
        sums_in_flight=tuning.SUMS_IN_FLIGHT,
        block_tiles=max(min(block_rows, tuning.MOST_TABLE_ENTRIES // product.taps) // tile_rows, 1),
        depth_step=depth_step,
        tap_step=tap_step,
        prefetch=_prefetched_lines(product.row.count, tile_rows, row_bytes) if streams else 0,
        streams=tuning.STREAMS if streams and depth_step >= tuning.STREAMS**2 else 1,
        items_per_thread=tuning.ITEMS_FOR_EACH_THREAD if packs else 0,
        epilogue="registers" if in_registers else "stack",
        epilogue_unroll=_epilogue_unroll(store, product.column, vectors * lanes, target),
        unroll_taps=product.taps <= tuning.MOST_UNROLLED_TAPS,
        transpose_panels=packs and _is_packed_by_columns(packed, product.batch, lanes),
    )


def _epilogue_unroll(store: Store, column: Loop, width: int, target: CpuTarget) -> int:
    """A whole row of the tile, where it can be: an activation is one long chain, which only its neighbours can hide."""
    vectors, odd = divmod(width, strides.natural_width(store.roots, target.vector_bytes))
    if odd:
        return 1
    places = (f.dim for f in formulas.walk(store.roots) if isinstance(f, Indexed) and not isinstance(f, Accumulated))
    is_regular = not any(strides.is_scattered(strides.lane_stride(place, column, width)) for place in places)
    is_roomy = vectors <= 4 and target.registers >= 8 * vectors
    if is_roomy and is_regular and column.count % width == 0 and store.value.dtype in (F32, U8, I8, I16):
        return vectors
    return _unroll(store.roots, column, target, vectors)


def _prefetched_lines(rows: Dim, tile_rows: int, row_bytes: int) -> int:
    """Enough for the tiles of a block to fetch a whole stretch between them."""
    count = min(rows, tuning.MOST_BLOCK_ROWS) if isinstance(rows, int) else tuning.USUAL_BATCH
    lines = -(-tuning.DEPTH_UNROLL * row_bytes // CACHE_LINE)
    return -(-lines // max(-(-count // tile_rows), 1))


def _stretch(product: Product, most: int, multiple: int) -> tuple[int, int]:
    """The taps, and the rows of each, that make at most about `most` rows."""
    if not isinstance(product.depth, int):
        return 1, -(-most // multiple) * multiple
    depth = max(product.depth, 1)
    if depth <= most:
        return _even_step(product.taps, most // depth), depth
    return 1, -(-_even_step(depth, most) // multiple) * multiple


def _even_step(count: int, most: int) -> int:
    """The step that covers `count` in as few, and as equal, pieces of at most `most` as can be."""
    return -(-count // -(-count // most))


def _suits_registers(product: Product, store: Store, tile_rows: int) -> bool:
    """With so few products, a call and a trip through the stack would be a large part of a tile's time."""
    row, column = product.row, product.column
    return (
        dims.known_le(product.taps * product.depth, tuning.DEEPEST_IN_REGISTERS)
        and not dims.known_le(product.batch.count * row.count, tuning.FEWEST_TILES_IN_REGISTERS * tile_rows)
        and not dims.known_le(row.count + 1, tile_rows)
        and sum(f.cost for f in formulas.walk(store.roots, lambda f: column in f.loops) if column in f.loops)
        <= tuning.LIGHT_EPILOGUE
    )


def _lies_in_columns(element: Formula, row: Loop, column: Loop, lanes: int) -> bool:
    return element.dtype == F32 and bool(strides.column_reads(strides.loads_in([element]), row, column, lanes))


def _is_packed_by_columns(packed: Value, batch: Loop, lanes: int) -> bool:
    (_, row, column), element = panel_element(packed, batch)
    return _lies_in_columns(element, row, column, lanes)


def _attention(nest: Nest, op: Operation, target: CpuTarget) -> Schedule:
    sides, lanes = sides_of_attention(op), target.vector_bytes // 4
    queries, keys, values = sides.operands
    vectors, value_vectors = (
        tiles.best_panel_vectors(side.free.count, lanes, tiles.widest_panel(target)) for side in (keys, values)
    )
    rows, count = tiles.tile_rows(max(vectors, value_vectors), target), queries.free.count
    rows = _even_step(count, rows) if isinstance(count, int) else rows
    row_bytes = 4 * cpu.padded_features(op, lanes, value_vectors)
    panels = max(min(tuning.MOST_KEYS, tuning.BYTES_OF_KEYS // row_bytes) // (vectors * lanes), 1)
    if isinstance(keys.free.count, int):
        panels = _even_step(max(-(-keys.free.count // (vectors * lanes)), 1), panels)
    loads = (f for f in formulas.walk([score_of(op, sides)[1]]) if not f.operands and not isinstance(f, Accumulated))
    is_masked = any(keys.free in load.loops for load in loads)
    return cpu.Attention(
        grain=GRAIN_CYCLES,
        tile=(rows, vectors),
        unroll=tuning.DEPTH_UNROLL,
        sums_in_flight=tuning.SUMS_IN_FLIGHT,
        value_vectors=value_vectors,
        key_panels=panels,
        block_tiles=min(tuning.MOST_BLOCK_ROWS, tuning.BYTES_OF_QUERIES // row_bytes) // rows,
        transpose_keys=_lies_in_columns(keys.element, keys.summed, keys.free, lanes),
        transpose_values=_lies_in_columns(values.element, values.summed, values.free, lanes),
        skips=is_masked and is_monotonic(op) and not dims.known_le(keys.free.count, panels * vectors * lanes),
    )


def _depthwise(nest: Nest, op: Operation, target: CpuTarget) -> Schedule:
    *_, pixel, channel = loops = tuple(Loop(depth, count) for depth, count in enumerate(op.result.shape))
    run = _even_step(pixel.count, tuning.LONGEST_RUN) if isinstance(pixel.count, int) else tuning.LONGEST_RUN
    # Two vectors of channels share the address arithmetic, if the sums and a row of the filter fit in registers.
    is_roomy = dims.known_le(2 * (run + op.operands[1].shape[1] + 1), target.registers)
    unroll = _unroll(nest.epilogue(loops, loops)[1].roots, channel, target, 2) if is_roomy else 1
    return cpu.Depthwise(GRAIN_CYCLES, run, unroll)


def _winograd_conv(nest: Nest, op: Operation, target: CpuTarget) -> Schedule:
    tile = _register_tile(op.operands[2], target)
    return cpu.WinogradConv(GRAIN_CYCLES, tile, tuning.DEPTH_UNROLL, tuning.SUMS_IN_FLIGHT, _gemm(nest, op, target))


_BY_HEAD: dict[OpKind, Callable[[Nest, Operation, CpuTarget], Schedule]] = {
    MATMUL: _gemm,
    PACKED_CONV: _gemm,
    ATTENTION: _attention,
    DEPTHWISE: _depthwise,
    WINOGRAD_CONV: _winograd_conv,
    WINOGRAD_OUTPUT: lambda *given: cpu.WinogradOutput(GRAIN_CYCLES, _gemm(*given)),
    SCATTER: _scatter,
    **dict.fromkeys((SCAN, ARGSORT, RFFT, WINOGRAD_INPUT), lambda *_: cpu.Parallel(GRAIN_CYCLES)),
    TOP: lambda _, op, __: _tournament(op.operands[0]),
    SUPPRESS: lambda _, op, __: _tournament(op.operands[1]),
}
