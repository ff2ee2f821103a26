"""Runs a model on the records of a source in batches, and finds the record to blame when a batch fails."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from graphkiln._composites import assembled, composite_runs
from graphkiln._model import Model
from graphkiln.ir import errors
from graphkiln.ir.attributes import Array
from graphkiln.ir.errors import InvalidArgumentError, OpError
from graphkiln.ir.types import format_shape
from graphkiln.tools.scoring.composite_rows import as_one_row, rows_of, shape_of
from graphkiln.tools.scoring.fields import Needs
from graphkiln.tools.scoring.labels import Ranking
from graphkiln.tools.scoring.source import Bad, Source

DEFAULT_BATCH_SIZE = 1024
_OF_THE_RECORD = (InvalidArgumentError, errors.DataLossError, errors.OutOfRangeError, errors.NotFoundError)
"""Any other error would meet every record, so it is never skipped."""


@dataclass
class Scorer:
    """`fixed` are the feeds that are the same for all. Bad records are skipped if there is an `on_bad` to tell."""

    model: Model
    needs: Needs
    fixed: Mapping[str, Any]
    batch_size: int
    write: Callable[[Mapping[str, Array]], None]
    on_bad: Callable[[OpError], None] | None = None
    ranking: Ranking | None = None
    scored: int = 0
    skipped: int = 0

    def __post_init__(self) -> None:
        names = [spec.name or "" for spec in self.model.outputs]
        self._runs = composite_runs(names)
        starts = itertools.accumulate((len(parts) or 1 for parts in self._runs), initial=0)
        self._names = [names[at].rpartition(".")[0] if parts else names[at] for parts, at in zip(self._runs, starts)]
        self._fixed_rows = next((spec.shape[0] for spec in self.needs.inputs if spec.shape and spec.shape[0]), None)
        self.batch_size = self._fixed_rows or self.batch_size if self.needs.is_batched else 1

    def score(self, source: Source) -> None:
        records, last = iter(source), 0
        while True:
            batch: list[tuple[Any, int]] = []
            try:
                batch.extend(itertools.islice(records, self.batch_size))
            except (OpError, UnicodeError):
                self._score_batch(source, batch)
                raise
            if not batch:
                source.report(last)
                return
            self._score_batch(source, batch)
            last = batch[-1][1]

    def reject(self, error: OpError) -> None:
        if self.on_bad is None or not isinstance(error, _OF_THE_RECORD):
            raise error
        self.skipped += 1
        self.on_bad(error)

    def _score_batch(self, source: Source, batch: Sequence[tuple[Any, int]]) -> None:
        """A batch that fails is halved until the bad record is alone. The rows stay in order."""
        if not batch:
            return
        records = [record for record, _ in batch]
        if Bad in set(map(type, records)):
            error = next(record for record in records if isinstance(record, Bad)).error
        else:
            try:
                results, kept = self._run(source.feeds(records), len(records)), source.kept(records)
            except _OF_THE_RECORD as failure:
                error = failure
            else:
                self.write(self._rows(results, kept, len(records)))
                self.scored += len(records)
                return
        if len(batch) > 1:
            self._score_batch(source, batch[: len(batch) // 2])
            self._score_batch(source, batch[len(batch) // 2 :])
        else:
            reason = error.message.removeprefix(f"{source.name}: ")
            self.reject(type(error)(f"{source.place(batch[0][1])}: {reason}"))

    def _run(self, feeds: dict[str, Array], count: int) -> list[Array]:
        if not self.needs.is_batched:
            feeds = {name: array[0, ...] for name, array in feeds.items()}
        elif self._fixed_rows and count < self._fixed_rows:
            feeds = {name: array[np.minimum(np.arange(self._fixed_rows), count - 1)] for name, array in feeds.items()}
        return self.model.run({**self.fixed, **feeds})

    def _rows(self, results: Sequence[Array], kept: Sequence[Sequence[Any]], count: int) -> dict[str, Array]:
        columns: dict[str, Array] = {}
        if self.on_bad is not None:  # so that the rows can still be matched with the records
            columns["record"] = np.arange(count) + (self.scored + self.skipped + 1)
        for name, values in zip(self.needs.kept, kept):  # Arrow's own columns pass as they are
            columns[name] = np.fromiter(values, object, count) if isinstance(values, list) else cast(Array, values)
        fed, outputs = self._fixed_rows or count, {}
        for name, result in zip(self._names, assembled(self._runs, results)):
            shape, is_dense = shape_of(result), isinstance(result, np.ndarray)
            if not self.needs.is_batched or (self.batch_size == 1 and shape[:1] != (1,)):
                result = result[np.newaxis] if is_dense else as_one_row(result)
            elif shape[:1] == (fed,):
                result = result if is_dense else rows_of(result)
            else:
                raise errors.FailedPreconditionError(
                    f"the output '{name}' has the shape {format_shape(shape)} for {fed} records, not a row for "
                    "each; choose others with --output, or give --batch-size 1"
                )
            outputs[name] = result[:count].astype(np.float32) if result.dtype.name == "bfloat16" else result[:count]
        for name, result in (self.ranking.applied(outputs) if self.ranking else outputs).items():
            columns[f"{name}_output" if name in columns else name] = result
        return columns
