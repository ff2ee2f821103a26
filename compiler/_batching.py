"""`graphkiln.Batching`, and the model that gathers concurrent calls into batches."""

from __future__ import annotations

import dataclasses
import functools
import operator
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any

from graphkiln._model import _NO_FEEDS, Model
from graphkiln.ir.attributes import Array
from graphkiln.ir.dims import DYNAMIC, Shape
from graphkiln.ir.errors import InvalidArgumentError, OpError
from graphkiln.runtime.batching.requests import LayoutsByRank, RequestQueue, RowLayout, checked_timeout
from graphkiln.runtime.batching.scheduler import QueueOptions

if TYPE_CHECKING:
    from graphkiln.ir.core import Module
    from graphkiln.runtime.native.container import Container


class UnbatchedWarning(UserWarning):
    """Batching was asked for, but it could not be proved safe."""


@dataclass(frozen=True)
class Batching:
    """How concurrent calls of a model are gathered into batches."""

    max_batch_size: int = 32
    """The most rows in a batch. A call with more runs by itself."""
    timeout_micros: int = 0
    """How long a batch waits to fill. In any case it takes more calls until a thread is free."""
    _: KW_ONLY
    max_enqueued_batches: int = 1024
    """With this many waiting, a call that needs another fails at once with `UnavailableError`."""
    num_batch_threads: int = 1
    """How many batches run at once. One batch already uses every core."""

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value, least = getattr(self, field.name), int(field.name != "timeout_micros")
            if isinstance(value, bool) or not hasattr(value, "__index__") or value < least:
                raise InvalidArgumentError(f"{field.name} must be an integer of at least {least}, got {value!r}")
            if value >= 1 << 63:
                raise InvalidArgumentError(f"{field.name} must fit in 64 bits")
            object.__setattr__(self, field.name, operator.index(value))


def checked_batching(batching: object) -> Batching:
    if not isinstance(batching, Batching):
        raise InvalidArgumentError(f"batching must be a graphkiln.Batching, got {batching!r}")
    return batching


def queue_options(batching: Batching) -> QueueOptions:
    return QueueOptions(batching.max_batch_size, batching.timeout_micros, batching.max_enqueued_batches)


def prove_rows(model: Model, ranks: Sequence[int] | None = None) -> RowLayout | str:
    """Where the model's rows are, or why they may not be independent. `ranks` settles those that inputs leave open."""
    shapes = []
    for position, port in enumerate(model._ports):
        if port.type.shape is None and ranks is None:
            return f"the input '{port.name}' has no known rank; give it one with shapes="
        shapes.append((DYNAMIC,) * ranks[position] if port.type.shape is None and ranks else port.type.dims())
    batched = tuple(bool(shape) and not isinstance(shape[0], int) for shape in shapes)
    if not any(batched):
        return "no input leaves its first extent open; shapes= can open it"
    try:
        axes = _result_axes(model._module_of(), shapes)
    except OpError as error:
        return f"the proof could not be made: {error}"
    return axes if isinstance(axes, str) else RowLayout(batched, axes)


def _result_axes(module: Module, shapes: Sequence[Shape]) -> tuple[int | None, ...] | str:
    from graphkiln._driver import compilation, weight_bytes
    from graphkiln.ir.pass_manager import run_passes
    from graphkiln.passes.analysis.rows.analysis import RowsMix, assume_one_batch, result_row_axes
    from graphkiln.passes.analysis.rows.sparse import SparseLowerer
    from graphkiln.passes.tf.lower_to_prim import lower_module

    if any(op.name.startswith(("prim.", "loop.")) for op in module.main.body):
        return "the model's source is lowered already, and the proof starts from the tf dialect"
    try:
        with compilation(weight_bytes(module)):
            count = assume_one_batch(module.main, shapes)
            try:
                lower_module(module, functools.partial(SparseLowerer, count))
                run_passes(module, "prim-cleanup")
                return tuple(result_row_axes(module.main, count))
            except RowsMix as mix:
                return str(mix)
    finally:
        for function in module.functions.values():  # frees the weights now, not at the next collection
            function.body.clear()


class BatchedModel(Model):
    batching: Batching

    def __init__(self, model: Model, batching: Batching, rows: RowLayout | str | None = None) -> None:
        """`rows` is what `prove_rows` gives, if that is known."""
        super().__init__(model._executable, model._ports, model._output_ports, model._origin)
        self.batching = batching
        self._rows: RowLayout | LayoutsByRank | str
        if any(port.type.shape is None for port in model._ports):
            self._rows = LayoutsByRank(functools.partial(prove_rows, model), self._report)
        else:
            self._rows = prove_rows(model) if rows is None else rows
        self._queue: RequestQueue | None = None
        if isinstance(self._rows, str):
            self._report(self._rows)
        else:
            self._queue = RequestQueue(self._call, self._rows, queue_options(batching), batching.num_batch_threads)
            self._call, self._checks_all = self._queue.call, False

    def _report(self, reason: str) -> None:
        self.why_unbatched = reason
        warnings.warn(f"calls will run unbatched: {reason}", UnbatchedWarning, stacklevel=4)

    async def run_async(self, feeds: Mapping[Any, Any] = _NO_FEEDS, timeout: float | None = None) -> list[Array]:
        if self._queue is None:
            return await super().run_async(feeds, timeout)
        return await self._queue.call_async(self._converted(self._match(feeds)), checked_timeout(timeout))

    def _batching_entries(self) -> dict[str, Any]:
        """For a .kiln file. The proof holds for the stored code, and is made again whenever that is."""
        rows = dataclasses.astuple(self._rows) if isinstance(self._rows, RowLayout) else self.why_unbatched
        return {"batching": dataclasses.asdict(self.batching), "rows": rows}


def as_saved(container: Container) -> tuple[Batching | None, RowLayout | str | None]:
    """The inverse of `_batching_entries`."""
    options, rows = container.data("batching"), container.data("rows")
    with container.decoding():
        return options and Batching(**options), rows if isinstance(rows, str | None) else RowLayout(*rows)
