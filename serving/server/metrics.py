"""Prometheus metrics. Those that TensorFlow Serving has keep its names and its microseconds."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Metric, ProcessCollector, generate_latest

from graphkiln._serving.protocol.messages import CODE_NAMES
from graphkiln.runtime.batching.requests import Observer

_MICROSECONDS = [10 * 1.8**power for power in range(33)]
_SECONDS = [scale * 10.0**power for power in range(-5, 2) for scale in (1, 2.5, 5)]
_THEIRS = ":tensorflow:serving:"


class _TheirHistogram(Histogram):
    def collect(self) -> Iterable[Metric]:
        """Bounds are labels, so buckets add up across a fleet only if they are spelled alike: with six digits."""
        for metric in super().collect():
            for sample in metric.samples:
                if sample.labels.get("le", "+Inf") != "+Inf":
                    sample.labels["le"] = f"{float(sample.labels['le']):g}"
            yield metric


class Metrics:
    """Labels come from the configuration and never from a request, so that a client cannot make them grow."""

    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        signature = ("model_name", "signature")

        def histogram(name: str, text: str, labels: Sequence[str], buckets: Sequence[float]) -> Histogram:
            kind = _TheirHistogram if name.startswith(_THEIRS) else Histogram
            return kind(name, text, labels, buckets=buckets, registry=registry)

        # A Counter would add `_total` to the name, which dashboards do not expect. `text` corrects the type.
        self._requests = Gauge(
            f"{_THEIRS}request_count", "Requests so far.", ("model_name", "status"), registry=registry
        )
        self._examples = Counter(f"{_THEIRS}request_example_count", "Examples so far.", ("model",), registry=registry)
        self._example_counts = histogram(
            f"{_THEIRS}request_example_counts", "Examples in a request.", ("model",), [2**n for n in range(15)]
        )
        self._runtime = histogram(
            f"{_THEIRS}runtime_latency",
            "Microseconds to queue and run.",
            ("model_name", "API", "runtime"),
            _MICROSECONDS,
        )
        self._latency = histogram(
            f"{_THEIRS}request_latency",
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

    def count_run(self, model: str, api: str, seconds: float, examples: int | None) -> None:
        self._runtime.labels(model, api, "TF1").observe(seconds * 1e6)  # what their default runtime is called
        if examples is not None:
            self._examples.labels(model).inc(examples)
            self._example_counts.labels(model).observe(examples)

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
        declared = f"\n# TYPE {_THEIRS}request_count ".encode()
        return generate_latest(self._registry).replace(declared + b"gauge", declared + b"counter")
