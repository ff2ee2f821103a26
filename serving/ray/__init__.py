"""Compiled models on Ray: a Ray Data scorer and a Ray Serve deployment. It needs the `ray` extra.

A model travels as it pickles, so a worker with the same release and kind of processor does not compile it again.
"""

from __future__ import annotations

import asyncio
import math
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphkiln._batching import prove_rows
from graphkiln._model import Model
from graphkiln._serving.protocol.json_replies import error_reply, http_status, predict_reply
from graphkiln._serving.protocol.json_requests import parse_predict
from graphkiln.ir.attributes import Array
from graphkiln.ir.errors import FailedPreconditionError, InvalidArgumentError, OpError
from graphkiln.ir.types import format_shape

try:
    import ray
except ModuleNotFoundError as error:
    raise ModuleNotFoundError("graphkiln.ray needs Ray: pip install 'graphkiln[ray]'", name=error.name) from error

__all__ = ["deployment", "score"]

_MOST_ONGOING_REQUESTS = 256
"""Ray Serve's own default of 5 would keep batches nearly empty."""
_MOST_REQUEST_BYTES = 64 << 20


@dataclass(frozen=True)
class _Shipped:
    """A pickled model in Ray's object store, so that each node fetches it once."""

    reference: Any
    threads: int

    @staticmethod
    def of(model: Model, cpus: float) -> _Shipped:
        if not isinstance(model, Model):
            raise InvalidArgumentError(f"expected a compiled graphkiln.Model, got {type(model).__name__}")
        return _Shipped(ray.put(model.__reduce__()), max(math.floor(cpus), 1))

    def load(self) -> Model:
        """With a thread for each CPU that Ray gave the worker; more would spin on its neighbours' cores."""
        unpickle, (content, options) = ray.get(self.reference)
        model: Model = unpickle(content, {**options, "threads": self.threads})
        return model


def score(
    dataset: Any,
    model: Model,
    *,
    columns: Mapping[str, str] | None = None,
    keep: Sequence[str] | None = None,
    workers: int | None = None,
    batch_size: int = 256,
    num_cpus: float = 1,
    **ray_options: Any,
) -> Any:
    """A `ray.data.Dataset` with a column added for each of the model's outputs.

    columns: the column to feed to each input. By default it has the input's name, with or without `:0`.
    keep: the dataset's columns to carry over; by default all.
    workers: how many actors hold the model. By default Ray scales their number.
    ray_options: passed on to `Dataset.map_batches`.
    """
    from ray.data import ActorPoolStrategy

    shipped = _Shipped.of(model, num_cpus)
    if unknown := (columns or {}).keys() - {name for spec in model.inputs for name in _spellings(spec.name)}:
        raise InvalidArgumentError(f"'{min(unknown)}' in columns is not an input of the model")
    if not _takes_one_row(model) and isinstance(rows := prove_rows(model), str):
        warnings.warn(f"the scores may depend on how Ray cuts the dataset into batches: {rows}", stacklevel=2)
    return dataset.map_batches(
        _Scorer,
        fn_constructor_args=(shipped, dict(columns or {}), keep),
        batch_size=batch_size,
        batch_format="numpy",
        compute=ActorPoolStrategy(size=workers),
        num_cpus=num_cpus,
        **ray_options,
    )


def _spellings(name: str | None) -> list[str]:
    return [name or "", (name or "").removesuffix(":0")]


def _takes_one_row(model: Model) -> bool:
    return any(spec.shape and spec.shape[0] == 1 for spec in model.inputs)


class _Scorer:
    def __init__(self, shipped: _Shipped, columns: Mapping[str, str], keep: Sequence[str] | None) -> None:
        self._model, self._columns, self._keep = shipped.load(), columns, keep

    def __call__(self, batch: Mapping[str, Array]) -> dict[str, Array]:
        kept = {name: _column(batch, [name]) for name in (batch if self._keep is None else self._keep)}
        names = [spec.name or "" for spec in self._model.outputs]
        if clash := kept.keys() & names:
            raise InvalidArgumentError(f"the output '{min(clash)}' would replace a column; leave that out of keep=")
        feeds = {}
        for spec in self._model.inputs:
            chosen = [self._columns[name] for name in _spellings(spec.name) if name in self._columns]
            feeds[spec.name or ""] = _column(batch, chosen or _spellings(spec.name))
        count = len(next(iter(batch.values())))
        scored: list[list[Any]] = [[None] * count for _ in names]
        for rows in self._groups(feeds, count):
            results = self._model.run({name: _rows_of(column, rows) for name, column in feeds.items()})
            for name, result in zip(names, results):
                if result.shape[:1] != (len(rows),):
                    shape = format_shape(result.shape)
                    raise FailedPreconditionError(f"the output '{name}' has the shape {shape} for {len(rows)} rows")
            if len(rows) == count:
                return kept | dict(zip(names, results))
            for cells, result in zip(scored, results):
                for row, cell in zip(rows, result):
                    cells[row] = cell
        return kept | dict(zip(names, map(_joined, scored)))

    def _groups(self, feeds: Mapping[str, Array], count: int) -> list[Sequence[int]]:
        """The rows that run together: those of one shape, since padding could change an answer."""
        if _takes_one_row(self._model):
            return [[row] for row in range(count)]
        nested = [column for column in feeds.values() if _is_nested(column)]
        if not nested:
            return [range(count)] if count else []
        groups: dict[object, list[int]] = {}
        for row, cells in enumerate(zip(*nested)):
            groups.setdefault(tuple(map(np.shape, cells)), []).append(row)
        return list(groups.values())


def _column(batch: Mapping[str, Array], names: Sequence[str]) -> Array:
    for name in names:
        if name in batch:
            return batch[name]
    raise InvalidArgumentError(f"the dataset has no column '{names[-1]}'; it has {', '.join(batch)}")


def _is_nested(column: Array) -> bool:
    """Ray gives a column of lists as an array of objects, even if their lengths are equal."""
    return column.dtype == object and column.ndim == 1 and any(isinstance(x, np.ndarray | list) for x in column[:1])


def _rows_of(column: Array, rows: Sequence[int]) -> Array:
    picked = column if len(rows) == len(column) else column[list(rows)]
    return np.stack(list(picked)) if _is_nested(picked) else picked


def _joined(cells: Sequence[Any]) -> Array:
    if len(set(map(np.shape, cells))) == 1 and not isinstance(cells[0], bytes):
        return np.stack(cells)
    return np.fromiter(cells, object, len(cells))


def deployment(model: Model, *, name: str = "graphkiln", num_cpus: float = 1, **serve_options: Any) -> Any:
    """An application for `ray.serve.run`. A model with `batching` batches within each replica.

    Over HTTP it takes TensorFlow Serving's predict JSON, and through a handle `handle.run.remote(feeds)`.
    `serve_options` are those of `ray.serve.deployment`, such as `num_replicas`.
    """
    from ray import serve

    options = {"max_ongoing_requests": _MOST_ONGOING_REQUESTS, **serve_options}
    options["ray_actor_options"] = actor = {"num_cpus": num_cpus, **options.get("ray_actor_options", {})}
    replica: Any = serve.deployment(name=name, **options)(_Replica)
    return replica.bind(_Shipped.of(model, actor["num_cpus"]))


class _Replica:
    async def __init__(self, shipped: _Shipped) -> None:  # type: ignore[misc]  # Ray Serve awaits it
        self._model = await asyncio.to_thread(shipped.load)

    async def run(self, feeds: Mapping[str, Any], timeout: float | None = None) -> list[Array]:
        return await self._model.run_async(feeds, timeout)

    async def __call__(self, request: Any) -> Any:
        from starlette.responses import Response

        try:
            body = bytearray()
            async for chunk in request.stream():
                body += chunk
                if len(body) > _MOST_REQUEST_BYTES:
                    raise InvalidArgumentError(f"the request is larger than the limit of {_MOST_REQUEST_BYTES} bytes")
            feeds, by_rows = parse_predict(bytes(body), self._model.inputs)
            results = await self._model.run_async(feeds)
            outputs = {spec.name or "": result for spec, result in zip(self._model.outputs, results)}
            return Response(predict_reply(outputs, by_rows=by_rows), media_type="application/json")
        except OpError as error:
            return Response(error_reply(error), http_status(error), media_type="application/json")
