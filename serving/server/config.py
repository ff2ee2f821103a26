"""TensorFlow Serving's configuration files, which are protobuf text."""

from __future__ import annotations

import logging
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from google.protobuf import text_format

from graphkiln._batching import Batching
from graphkiln._formats.schema import Proto
from graphkiln._formats.text import as_text, read_file
from graphkiln._serving.protocol.messages import serving_class
from graphkiln.ir.errors import InvalidArgumentError, UnimplementedError
from graphkiln.ir.location import Location
from graphkiln.runtime.batching.scheduler import QueueOptions

log = logging.getLogger(__package__)

METRICS_PATH = "/monitoring/prometheus/metrics"
DEFAULT_BATCHING = Batching(max_batch_size=1000, timeout_micros=0)
"""The size and the timeout are TensorFlow Serving's defaults."""


@dataclass(frozen=True)
class ModelConfig:
    name: str
    base_path: Path
    latest: int | None = 1
    """How many of the highest versions to serve; None for all."""
    specific: frozenset[int] | None = None
    labels: Mapping[str, int] = field(default_factory=dict)


def read_text_proto(path: Path, name: str) -> Proto:
    text = as_text(read_file(path), str(path))
    if text is None:
        raise InvalidArgumentError(f"{path}: expected a {name} in protobuf text, but the file is binary")
    message = serving_class(name)()
    try:
        text_format.Parse(text, message)
    except text_format.ParseError as error:
        reason = re.sub(r"^\d+:\d+ : ('.*': )?", "", str(error)).replace("graphkiln.tensorflow.", "")
        line = error.GetLine() or text.count("\n") + 1
        raise InvalidArgumentError(
            f"not a valid {name}: {reason[:200]}", Location(file=str(path), line=line, column=error.GetColumn() or 1)
        ) from None
    except (RecursionError, ValueError) as error:
        raise InvalidArgumentError(f"{path}: not a valid {name}: {error}") from None
    return message


def read_models(path: Path, *, may_be_empty: bool = False) -> list[ModelConfig]:
    config = read_text_proto(path, "ModelServerConfig")
    if may_be_empty and not config.ListFields():
        log.warning("%s is empty, so no model is served yet", path)
        return []
    try:
        return models_in(config, path.absolute().parent)
    except InvalidArgumentError as error:
        raise InvalidArgumentError(f"{path}: {error.reason}") from None


def models_in(config: Proto, folder: Path) -> list[ModelConfig]:
    """A relative `base_path` starts from `folder`."""
    if not config.HasField("model_config_list"):  # as in a file that is being rewritten, which must not unload all
        raise InvalidArgumentError("Invalid ServerModelConfig: it has no model_config_list")
    models: dict[str, ModelConfig] = {}
    for entry in config.model_config_list.config:
        if entry.name in models:
            raise InvalidArgumentError(f"Illegal to list model {entry.name} multiple times in config list")
        models[entry.name] = _model(entry, folder)
    return list(models.values())


def _model(entry: Proto, folder: Path) -> ModelConfig:
    if not entry.name or not entry.base_path:
        raise InvalidArgumentError(f"a model needs a name and a base_path, got '{entry.name}' and '{entry.base_path}'")
    if entry.model_platform not in ("", "tensorflow"):
        raise InvalidArgumentError(f"Model {entry.name} requests unsupported platform {entry.model_platform}")
    if entry.HasField("logging_config"):
        log.warning("model %s: logging_config has no effect, as requests are not logged", entry.name)
    policy = entry.model_version_policy
    kind = policy.WhichOneof("kind")
    if kind == "specific" and not policy.specific.versions:
        raise InvalidArgumentError(f"the version policy of model {entry.name} is 'specific', but lists no versions")
    return ModelConfig(
        entry.name,
        local_path(entry.base_path, folder),
        max(policy.latest.num_versions, 1) if kind in (None, "latest") else None,
        frozenset(policy.specific.versions) if kind == "specific" else None,
        dict(entry.version_labels),
    )


def local_path(text: str, folder: Path) -> Path:
    text = text.removeprefix("file://")
    if re.match(r"\w+://", text):
        raise UnimplementedError(f"{text}: only local folders can be served; mount or copy this one")
    if "\0" in text:
        raise InvalidArgumentError(f"{text!r} is not a path")
    return folder / os.path.expanduser(text)


def read_batching(path: Path) -> Batching:
    """Padding and splitting are never done: one compilation takes any size, so a large request just runs alone."""
    given = read_text_proto(path, "BatchingParameters")

    def value(name: str, default: int) -> int:
        return int(getattr(given, name).value) if given.HasField(name) else default

    size = largest = value("max_batch_size", DEFAULT_BATCHING.max_batch_size)
    if given.enable_large_batch_splitting.value:
        size = value("max_execution_batch_size", size)
    if given.pad_variable_length_inputs:
        log.warning("%s: pad_variable_length_inputs has no effect; requests of other shapes go in other batches", path)
    try:
        batching = Batching(
            size,
            value("batch_timeout_micros", DEFAULT_BATCHING.timeout_micros),
            max_enqueued_batches=value("max_enqueued_batches", DEFAULT_BATCHING.max_enqueued_batches),
            num_batch_threads=value("num_batch_threads", DEFAULT_BATCHING.num_batch_threads),
        )
    except InvalidArgumentError as error:
        raise InvalidArgumentError(f"{path}: {error.reason}") from None
    allowed = tuple(given.allowed_batch_sizes)
    last = largest if allowed[-1:] == (largest,) else size
    if problem := QueueOptions(last, 0, allowed_sizes=allowed).problem(can_split=False):
        raise InvalidArgumentError(f"{path}: {problem}")
    return batching


def read_tls(path: Path) -> Proto:
    """The file holds a private key, so no error quotes it or has a `Location`, which would show its line."""
    try:
        tls = read_text_proto(path, "SSLConfig")
    except InvalidArgumentError as error:
        where = error.location.describe() if error.location else path
        raise InvalidArgumentError(
            f"{where}: not a valid SSLConfig; it takes server_key, server_cert, custom_ca "
            "and client_verify, with each PEM text in quotes and its line ends written as \\n"
        ) from None
    if tls.client_verify and not tls.custom_ca:
        raise InvalidArgumentError(f"{path}: client_verify needs custom_ca, the authority that signs for clients")
    for name in ("server_key", "server_cert", *(["custom_ca"] if tls.custom_ca else [])):
        kind = "PRIVATE KEY" if name == "server_key" else "CERTIFICATE"
        if f"{kind}-----".encode() not in getattr(tls, name):
            raise InvalidArgumentError(f"{path}: {name} must be the PEM text of a {kind.lower()}, not its file's name")
    if re.search(rb"BEGIN ENCRYPTED|Proc-Type: 4,ENCRYPTED", tls.server_key):
        raise InvalidArgumentError(f"{path}: server_key must not need a password")
    return tls


def read_metrics_path(path: Path) -> str | None:
    """None if metrics are off."""
    prometheus = read_text_proto(path, "MonitoringConfig").prometheus_config
    return "/" + (prometheus.path or METRICS_PATH).lstrip("/") if prometheus.enable else None
