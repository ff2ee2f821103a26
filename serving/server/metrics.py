"""Prometheus metrics. Those that TensorFlow Serving has keep its names and its microseconds."""

from __future__ import annotations

from collections.abc import Sequence

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, generate_latest

from graphkiln._serving.protocol.messages import CODE_NAMES
from graphkiln.runtime.batching.requests import Observer

_MICROSECONDS = [10 * 1.8**power for power in range(33)]
_SECONDS = [scale * 10.0**power for power in range(-5, 2) for scale in (1, 2.5, 5)]


class Metrics:
    """Labels come from the configuration and never from a request, so that a client cannot make them grow."""

    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        signature = ("model_name", "signature")

        def histogram(name: str, text: str, labels: Sequence[str], buckets: Sequence[float]) -> Histogram:
            return Histogram(name, text, labels, buckets=buckets, registry=registry)

        # A Counter would add `_total` to the name, which dashboards do not expect.
        self._requests = Gauge(
            ":tensorflow:serving:request_count", "Requests so far.", ("model_name", "status"), registry=registry
        )
        self._latency = histogram(
            ":tensorflow:serving:request_latency",
            "Microseconds to answer a request that succeeded.",
            ("model_name", "API", "entrypoint"),
            _MICROSECONDS,
        )
        self._wait = histogram("graphkiln_queue_wait_seconds", "A request's wait for its run.", signature, _SECONDS)
        self._run = histogram(
            "graphkiln_run_seconds", "The time of a batch, or of a lone request.", signature, _SECONDS
        )
        self._rows = histogram("graphkiln_batch_rows", "Rows in a batch.", signature, [2**n for n in range(13)])
        self._fill = histogram(
            "graphkiln_batch_fill_ratio", "A batch's rows over the most.", signature, [n / 10 for n in range(1, 11)]
        )
        self._loads = Counter(
            "graphkiln_version_loads", "Attempts to load a version.", ("model_name", "status"), registry=registry
        )

    def count_request(self, model: str, api: str, entrypoint: str, code: int, seconds: float) -> None:
        self._requests.labels(model, CODE_NAMES[code]).inc()
        if not code:
            self._latency.labels(model, api, entrypoint).observe(seconds * 1e6)

    def count_load(self, model: str, code: int) -> None:
        self._loads.labels(model, CODE_NAMES[code]).inc()

    def batch_observer(self, model: str, signature: str, most_rows: int) -> Observer:
        wait, run, rows, fill = (h.labels(model, signature) for h in (self._wait, self._run, self._rows, self._fill))

        def observe(row_count: int | None, waits: Sequence[float], seconds: float) -> None:
            run.observe(seconds)
            for waited in waits:
                wait.observe(waited)
            if row_count is not None:
                rows.observe(row_count)
                fill.observe(row_count / most_rows)

        return observe

    def text(self) -> bytes:
        return generate_latest(self._registry)
