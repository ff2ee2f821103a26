"""Puts a queue in front of compiled code."""

from __future__ import annotations

import functools
import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

import graphkiln
from graphkiln._batching import BatchedModel, Batching, queue_options
from graphkiln.frontend.ports import Port
from graphkiln.frontend.tensorflow.graph_index import GraphIndex
from graphkiln.frontend.tensorflow.meta_graph import SignatureDef
from graphkiln.frontend.tensorflow.reader import choose_entry
from graphkiln.ir.attributes import Array
from graphkiln.runtime.batching.requests import LayoutsByRank, Observer, RequestQueue, RowLayout
from graphkiln.runtime.batching.scheduler import QueueOptions

log = logging.getLogger(__package__)

Shapes: TypeAlias = Mapping[str, Sequence[int | None] | None]


@dataclass
class Runner:
    """`run` takes an argument for each of `inputs`, and gives each of `outputs`.

    If it `selects`, it first takes the names of the outputs to compute, since computing the others could change state.
    """

    inputs: Sequence[Port]
    outputs: Sequence[Port]
    run: Callable[..., list[Array]]
    queue: RequestQueue
    selects: bool = False


@dataclass(frozen=True)
class RunnerMaker:
    """For one signature. `threads` and `most_waiting` apply if its requests run apart."""

    label: str
    batching: Batching | None
    threads: int
    most_waiting: int
    observe: Observer

    def compiled(self, source: Path, options: Mapping[str, Any]) -> Runner:
        return self.of_model(graphkiln.compile(source, batching=self.batching, **options))

    def of_model(self, model: graphkiln.Model) -> Runner:
        run = model._executable.run
        rows = model._rows if isinstance(model, BatchedModel) else ""
        return Runner(model._ports, model._output_ports, run, self._queue(run, rows))

    def of_session(
        self, session: graphkiln.Session, graph: GraphIndex, signature: SignatureDef, options: Mapping[str, Any]
    ) -> Runner:
        entry = choose_entry(graph, signature, None, None, options.get("shapes", {}), options.get("constants", {}))
        fed, fetched = tuple(port.tensor for port in entry.inputs), {port.name: port.tensor for port in entry.outputs}
        session._plan_for(tuple(fetched.values()), fed)  # compiles it without running it

        def run(outputs: Sequence[str], *arguments: Array) -> list[Array]:
            results = session.run([fetched[key] for key in outputs], dict(zip(fed, arguments)))
            return [np.asarray(result, object if isinstance(result, bytes) else None) for result in results]

        queue = self._queue(run, "the model's signatures share state that they change")
        return Runner(entry.inputs, entry.outputs, run, queue, selects=True)

    def _queue(self, run: Callable[..., list[Array]], rows: RowLayout | LayoutsByRank | str) -> RequestQueue:
        batching, most_waiting = self.batching, self.most_waiting
        if batching is not None:
            report = functools.partial(log.warning, "%s: requests run unbatched: %s", self.label)
            if isinstance(rows, LayoutsByRank):
                rows.report = report
                log.info("%s: an input has no known rank, so the first requests will settle its batching", self.label)
            elif isinstance(rows, RowLayout):
                log.info("%s: its rows are independent, so requests are batched", self.label)
            if not isinstance(rows, str):
                return RequestQueue(run, rows, queue_options(batching), batching.num_batch_threads, self.observe)
            report(rows)
            most_waiting = min(most_waiting, batching.max_enqueued_batches * batching.max_batch_size)
        return RequestQueue(run, None, QueueOptions(1, 0, most_waiting), self.threads, self.observe)
