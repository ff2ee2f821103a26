"""The server's life: load, listen, watch for changes, drain."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import logging
import os
import signal
import threading
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from graphkiln._formats import system
from graphkiln._formats.schema import Proto
from graphkiln._serving.server.calls import Calls
from graphkiln._serving.server.config import METRICS_PATH, ModelConfig, read_models
from graphkiln._serving.server.grpc_api import GrpcApi
from graphkiln._serving.server.metrics import Metrics
from graphkiln._serving.server.prediction_service import PredictionService
from graphkiln._serving.server.registry import Registry
from graphkiln._serving.server.rest import RestApi
from graphkiln._serving.server.servable import LoadOptions, Servable, load_servable
from graphkiln._serving.server.versions import AbsentError, find_versions
from graphkiln._serving.server.warmup import warm_up
from graphkiln.ir.errors import InternalError, NotFoundError, OpError, UnavailableError

log = logging.getLogger(__package__)


@dataclass(frozen=True, kw_only=True)
class Settings:
    """A port or an interval of 0 turns its feature off."""

    models: Sequence[ModelConfig]
    load: LoadOptions
    host: str
    grpc_port: int
    grpc_socket: Path | None
    rest_port: int
    rest_timeout: float
    most_bytes: int
    drain_seconds: float
    version_poll_seconds: float
    awaits_any_path: bool
    """As TensorFlow Serving does. Otherwise a path that is missing, or holds other things, is taken for a mistake."""
    config_file: Path | None
    config_poll_seconds: float
    reload_folder: Path | None
    most_load_retries: int
    load_retry_seconds: float
    allows_dangling_labels: bool
    allows_cors: bool
    writes_content: bool
    metrics_path: str | None = METRICS_PATH
    tls: Proto | None = None
    channel_arguments: Mapping[str, int | str] = field(default_factory=dict)


def serve(settings: Settings) -> None:
    """Returns once SIGTERM or SIGINT has come and the requests in flight are answered."""
    metrics, service = Metrics(), PredictionService(settings.most_bytes, settings.writes_content)
    registry = Registry(
        functools.partial(_load, settings.load, metrics, service),
        settings.most_load_retries,
        settings.load_retry_seconds,
        settings.allows_dangling_labels,
    )
    for model in settings.models:
        _check_folder(model, settings)
    with _exiting_on_signals():
        for error in registry.configure(settings.models):
            if not isinstance(error, AbsentError):
                raise error
            log.warning("%s; starting without it", error)
        asyncio.run(_listen(settings, Calls(registry, metrics), service))


@contextlib.contextmanager
def _exiting_on_signals() -> Iterator[None]:
    """Until the ports open there is nothing to drain.

    The defaults would not do: a container's first process ignores SIGTERM, and a KeyboardInterrupt that lands in one of
    the compiler's many finalizers is dropped.
    """
    before = {number: signal.signal(number, lambda *_: os._exit(0)) for number in system.STOP_SIGNALS}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _check_folder(model: ModelConfig, settings: Settings) -> None:
    """A folder without versions may be waiting for its first."""
    is_watched = settings.version_poll_seconds > 0
    if is_watched and settings.awaits_any_path and not os.path.exists(model.base_path):
        return
    if not find_versions(model.base_path):
        problem = f"No versions of servable {model.name} found under base path {model.base_path}"
        if not is_watched or (os.listdir(model.base_path) and not settings.awaits_any_path):
            raise NotFoundError(f"{problem}; it must be a model, or hold folders named 1, 2 and so on")
        log.warning("%s; waiting for one", problem)


def _load(
    options: LoadOptions,
    metrics: Metrics,
    service: PredictionService,
    name: str,
    version: int,
    path: Path,
    required: Collection[str],
) -> Servable:
    log.info("loading model %s, version %d from %s", name, version, path)
    try:
        servable = load_servable(name, version, path, options, metrics, required)
        if options.warms_up:
            warm_up(servable, path, service, options.warmup_rounds)
    except Exception as error:
        metrics.count_load(name, getattr(error, "error_code", InternalError.error_code))
        raise
    for signature in servable.signatures.values():
        signature.observe = functools.partial(metrics.count_run, name)
    metrics.count_load(name, 0)
    return servable


async def _listen(settings: Settings, calls: Calls, service: PredictionService) -> None:
    stop = asyncio.Event()
    for number in system.STOP_SIGNALS:
        system.on_signal(asyncio.get_running_loop(), number, stop.set)
    host = f"[{settings.host}]" if ":" in settings.host else settings.host
    grpc_api = GrpcApi(calls, service, settings.reload_folder, settings.tls, settings.channel_arguments)
    rest = RestApi(
        calls, settings.most_bytes, settings.rest_timeout or None, settings.metrics_path, settings.allows_cors
    )
    addresses = [f"{host}:{settings.grpc_port}"] if settings.grpc_port else []
    addresses += [f"unix:{settings.grpc_socket}"] if settings.grpc_socket else []
    try:
        if addresses:
            await grpc_api.start(addresses)
            log.info("gRPC is on %s", " and ".join(addresses))
        if settings.rest_port:
            try:
                await rest.start(settings.host, settings.rest_port)
            except OSError as error:
                raise UnavailableError(f"cannot listen on {host}:{settings.rest_port}: {error.strerror}") from None
            log.info("REST is on http://%s:%d", host, settings.rest_port)
        _start_watching(settings, calls.registry)
        log.info("ready" if settings.rest_port else "ready; --rest_api_port would turn REST on")
        await stop.wait()
        log.info("draining")
    finally:
        calls.registry.stopping.set()
        await asyncio.gather(grpc_api.stop(settings.drain_seconds), rest.stop(settings.drain_seconds))


def _start_watching(settings: Settings, registry: Registry) -> None:
    if settings.version_poll_seconds > 0:
        _repeat(registry.refresh, settings.version_poll_seconds, registry.stopping)
    if (file := settings.config_file) is not None and settings.config_poll_seconds > 0:
        _repeat(lambda: registry.configure(read_models(file)), settings.config_poll_seconds, registry.stopping)


def _repeat(step: Callable[[], list[OpError]], seconds: float, stopping: threading.Event) -> None:
    """On a thread of its own. A problem is logged once, not at every step that it lasts."""

    def loop() -> None:
        known: set[str] = set()
        while not stopping.wait(min(seconds, threading.TIMEOUT_MAX)):
            try:
                problems = set(map(str, step()))
            except Exception as error:
                problems = {str(error)}
            for problem in sorted(problems - known):
                log.error("%s; what was being served still is", problem)
            known = problems

    threading.Thread(target=loop, name="graphkiln-watch", daemon=True).start()
