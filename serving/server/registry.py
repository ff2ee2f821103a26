"""Which versions of which models are served. One thread loads and retires them; requests only look them up."""

from __future__ import annotations

import gc
import logging
import math
import threading
import time
import weakref
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, TypeAlias

from graphkiln._formats.system import return_freed_pages
from graphkiln._serving.server.config import ModelConfig
from graphkiln._serving.server.servable import Servable
from graphkiln._serving.server.versions import AbsentError, find_versions, stamp_of
from graphkiln.ir.errors import (
    CancelledError,
    FailedPreconditionError,
    InternalError,
    InvalidArgumentError,
    NotFoundError,
    OpError,
    UnavailableError,
)

log = logging.getLogger(__package__)

Load: TypeAlias = Callable[[str, int, Path, Collection[str]], Servable]
"""From a name, a version, its path and the signatures that it must serve, to a warm servable."""

_ENDED_VERSIONS_KEPT = 32


class VersionStatus(NamedTuple):
    state: str
    code: int = 0
    message: str = ""


@dataclass(frozen=True)
class _Failure:
    error: OpError
    stamp: object
    attempts: int
    retry_at: float


@dataclass(frozen=True)
class _Served:
    """Replaced whole, so that a request sees versions and labels that belong together."""

    config: ModelConfig
    versions: Mapping[int, Servable]


@dataclass
class Registry:
    load: Load
    most_retries: int = 5
    retry_seconds: float = 60
    allows_dangling_labels: bool = False
    stopping: threading.Event = field(default_factory=threading.Event)

    def __post_init__(self) -> None:
        self._changing = threading.Lock()
        self._served: dict[str, _Served] = {}
        self._statuses: dict[str, Mapping[int, VersionStatus]] = {}
        self._failures: dict[tuple[str, Path], _Failure] = {}
        self._retired: list[weakref.ref[Servable]] = []

    def knows(self, name: str) -> bool:
        return name in self._served

    def find(self, name: str, version: int | None = None, label: str | None = None) -> Servable:
        if not name:
            raise InvalidArgumentError("ModelSpec has no name specified.")
        served = self._served.get(name)
        versions = served.versions if served else {}
        version = _labelled(served, label) if label is not None and served else version
        servable = versions.get(max(versions, default=0) if version is None else version)
        if servable is None:
            request = f"Latest({name})" if version is None else f"Specific({name}, {version})"
            raise NotFoundError(f"Servable not found for request: {request}")
        return servable

    def statuses(self, name: str, version: int | None = None, label: str | None = None) -> dict[int, VersionStatus]:
        """The highest version comes first."""
        known = self._statuses.get(name, {})
        version = _labelled(served, label) if label is not None and (served := self._served.get(name)) else version
        if version is not None:
            if version not in known:
                raise NotFoundError(f"Could not find version {version} of model {name}")
            return {version: known[version]}
        if not known:
            raise NotFoundError(f"Could not find any versions of model {name}")
        return dict(sorted(known.items(), reverse=True))

    def configure(self, configs: Sequence[ModelConfig]) -> list[OpError]:
        """Serve these models and no others. One whose new settings fail goes on as it was, and gives an error."""
        with self._changing:
            errors = [error for config in configs if (error := self._try_update(config))]
            for name in self._served.keys() - {config.name for config in configs}:
                self._retire(self._served.pop(name).versions.values())
                self._statuses.pop(name, None)
            self._free_retired()
        return errors

    def refresh(self) -> list[OpError]:
        """Look for versions that have come or gone."""
        with self._changing:
            errors = [error for served in list(self._served.values()) if (error := self._try_update(served.config))]
            self._free_retired()
        return errors

    def _try_update(self, config: ModelConfig) -> OpError | None:
        try:
            self._update(config)
        except OpError as error:
            return type(error)(f"model {config.name}: {error}")
        return None

    def _update(self, config: ModelConfig) -> None:
        before = self._served.get(config.name, _Served(config, {}))
        loaded = before.versions if before.config.base_path == config.base_path else {}
        versions, failures = self._load_wanted(config, loaded)
        failures.sort(key=lambda failure: isinstance(failure, AbsentError))
        is_awaited = not before.versions and all(isinstance(failure, AbsentError) for failure in failures)
        # A version that was named has no stand-in, so those that it was to replace stay.
        is_short = bool(failures) and config.specific is not None
        versions = {**loaded, **versions} if is_short else versions
        try:
            if not versions and not is_awaited:
                raise failures[0] if failures else NotFoundError(f"there are no versions in {config.base_path}")
            self._check_labels(config, versions, before)
        except OpError:
            self._settle(before, versions)
            raise
        self._served[config.name] = served = _Served(config, versions)
        self._settle(served, before.versions)
        if failures and (is_short or is_awaited):
            raise failures[0]

    def _load_wanted(
        self, config: ModelConfig, loaded: Mapping[int, Servable]
    ) -> tuple[dict[int, Servable], list[OpError]]:
        """The newest that the policy wants and that work. Each must serve the signatures that are being served."""
        try:
            found = find_versions(config.base_path)
        except AbsentError as error:
            return {}, [error]
        required = {name for servable in loaded.values() for name in servable.signatures}
        versions: dict[int, Servable] = {}
        failures: list[OpError] = []
        for number in sorted(found if config.specific is None else config.specific, reverse=True):
            if len(versions) == config.latest:
                break
            try:
                if number not in found:
                    raise AbsentError(f"it is not in {config.base_path}")
                versions[number] = loaded.get(number) or self._load(config.name, number, found[number], required)
            except OpError as error:
                failures.append(type(error)(f"version {number}: {error}"))
        return versions, failures

    def _settle(self, served: _Served, others: Mapping[int, Servable]) -> None:
        """Retire those of the `others` that are not `served`, and bring the statuses up to date."""
        name = served.config.name
        self._retire([servable for servable in others.values() if servable not in served.versions.values()])
        for number, servable in served.versions.items():
            if self._statuses[name][number].state != "AVAILABLE":
                self._set_status(name, number, VersionStatus("AVAILABLE"))
                log.info("%s is available", servable.label)

    def _check_labels(self, config: ModelConfig, versions: Collection[int], before: _Served) -> None:
        """Only a label that is being assigned is checked, so that one left behind does not hold up new versions."""
        for label, number in config.labels.items():
            is_new = not before.versions or label not in before.config.labels
            is_moved = before.config.labels.get(label, number) != number  # clients rely on it, so it may never dangle
            if number not in versions and (is_moved or (is_new and not self.allows_dangling_labels)):
                raise FailedPreconditionError(
                    f"Request to assign label to version {number} of model {config.name}, "
                    "which is not currently available for inference"
                )

    def _load(self, name: str, number: int, path: Path, required: Collection[str]) -> Servable:
        """One that failed is tried again as soon as its files change, and otherwise a few times at intervals."""
        stamp, failure = stamp_of(path), self._failures.get((name, path))
        failure = failure if failure and failure.stamp == stamp else None
        if failure and time.monotonic() < failure.retry_at:
            raise type(failure.error)(failure.error.message)
        if self.stopping.is_set():
            raise CancelledError("the server is stopping")
        self._set_status(name, number, VersionStatus("LOADING"))
        try:
            servable = self.load(name, number, path, required)
            if stamp_of(path) != stamp:
                raise UnavailableError(f"the files in {path} changed while they were being loaded")
        except Exception as cause:  # whatever a model does to the loader, the other versions must go on serving
            error = type(cause)(cause.message) if isinstance(cause, OpError) else InternalError(repr(cause))
            attempts = failure.attempts + 1 if failure else 1
            is_last = 0 <= self.most_retries < attempts
            retry_at = math.inf if is_last else time.monotonic() + self.retry_seconds
            self._failures[name, path] = _Failure(error, stamp, attempts, retry_at)
            self._set_status(name, number, VersionStatus("END", error.error_code, error.message))
            log.error("model %s, version %d did not load: %s", name, number, error)
            raise type(error)(error.message) from None
        self._failures.pop((name, path), None)
        return servable

    def _set_status(self, name: str, number: int, status: VersionStatus) -> None:
        statuses = {**self._statuses.get(name, {}), number: status}
        ended = sorted(key for key, status in statuses.items() if status.state == "END")
        for key in ended[:-_ENDED_VERSIONS_KEPT]:
            del statuses[key]
        self._statuses[name] = statuses

    def _retire(self, servables: Collection[Servable]) -> None:
        for servable in servables:
            self._set_status(servable.name, servable.version, VersionStatus("END"))
            self._retired.append(weakref.ref(servable))
            log.info("%s is unloaded", servable.label)

    def _free_retired(self) -> None:
        """Compiled models have cycles, and the collector does not know what their weights weigh."""
        if self._retired:
            self._retired = [reference for reference in self._retired if reference() is not None]
            gc.collect()
            return_freed_pages()


def _labelled(served: _Served, label: str) -> int:
    if label not in served.config.labels:
        raise InvalidArgumentError(f"Unrecognized servable version label: {label}")
    return served.config.labels[label]
