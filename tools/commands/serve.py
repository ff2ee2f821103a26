"""`graphkiln serve`. Its flags are spelled as TensorFlow Serving's are."""

from __future__ import annotations

import functools
import logging
import os
import re
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import graphkiln
from graphkiln._formats.optional import optional_library
from graphkiln._options import Options
from graphkiln.runtime.cores import usable_cores
from graphkiln.tools.model_options import Command, assignments, compile_options, split_names

if TYPE_CHECKING:
    from graphkiln._serving.server.server import Settings

_LIBRARIES = ("aiohttp", "grpc", "msgspec", "prometheus_client")
_FEWEST_RUN_THREADS = 4
"""So that one slow request does not hold up the others, even on one core."""

# TensorFlow Serving's flags for machinery that is not here. They are accepted so that a command line can stay as it is.
_IDLE_SWITCHES = (
    *("enable_profiler", "enable_signature_method_name_check"),
    *("flush_filesystem_caches", "prefer_tflite_model", "remove_unused_fields_from_bundle_metagraph"),
    *("skip_initialize_tpu", "xla_cpu_compilation_enabled", "xla_gpu_compilation_enabled"),
)
_IDLE_VALUES = (
    *("grpc_max_threads", "num_load_threads", "num_tflite_interpreters_per_pool", "num_tflite_pools"),
    *("num_unload_threads", "per_process_gpu_memory_fraction", "platform_config_file", "rest_api_num_threads"),
    *("tensorflow_session_config_file", "thread_pool_factory_config_file"),
)


class _OptionalPath(click.Path):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        """Empty text is TensorFlow Serving's default, and so what launch scripts pass for no file."""
        return None if value == "" else super().convert(value, param, ctx)


_FILE = _OptionalPath(dir_okay=False, path_type=Path)
_PORT, _COUNT, _SECONDS = click.IntRange(0, 65535), click.IntRange(0), click.FloatRange(0)


def _flag(name: str, type_: Any, default: Any, text: str | None = None) -> Callable[[Command], Command]:
    """One without a `text` is hidden. Each may be spelled with dashes too."""
    spellings = dict.fromkeys([f"--{name}", f"--{name.replace('_', '-')}"])
    shows_default = default is not None and default is not False
    return click.option(
        *spellings, name, type=type_, default=default, help=text, hidden=not text, show_default=shows_default
    )


def _idle_flags(command: Command) -> Command:
    for name in (*_IDLE_SWITCHES, *_IDLE_VALUES):
        command = _flag(name, bool if name in _IDLE_SWITCHES else str, None)(command)
    return command


class _Serve(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """A switch may stand alone or take a value, as in `--enable_batching=false`."""
        switches = {spelling for param in self.params if param.type is click.BOOL for spelling in param.opts}
        spelled = [
            f"{word}=true" if word in switches and following.lower() not in ("true", "false") else word
            for word, following in zip(args, [*args[1:], ""])
        ]
        return super().parse_args(ctx, spelled)


@click.command("serve", cls=_Serve)
@click.argument("model", required=False)
@_flag("model_name", str, "default", "The name that clients ask for.")
@_flag("model_base_path", str, None, "Another way to give MODEL.")
@_flag("model_config_file", _FILE, None, "The models to serve, as a ModelServerConfig; it overrides MODEL.")
@_flag("model_config_file_poll_wait_seconds", _SECONDS, 0, "How often to read it again; 0 is never.")
@_flag("file_system_poll_wait_seconds", float, 1, "How often to look for new versions; 0 is never.")
@_flag("host", str, "127.0.0.1", "The address to listen on; 0.0.0.0 is every one.")
@_flag("port", _PORT, 8500, "The gRPC port; 0 is off.")
@_flag("grpc_socket_path", _FILE, None, "A Unix socket for gRPC.")
@_flag("rest_api_port", _PORT, 0, "The REST port; 0 is off.")
@_flag("rest_api_timeout_in_ms", _COUNT, 30000, "The deadline of a REST request; 0 is none.")
@_flag("rest_api_enable_cors_support", bool, False, "Let web pages of any origin call the REST API.")
@_flag("enable_batching", bool, False, "Batch the requests of each signature whose rows are independent.")
@_flag("batching_parameters_file", _FILE, None, "BatchingParameters in protobuf text.")
@_flag("enable_per_model_batching_parameters", bool, False, "Prefer a version's own batching_params.pbtxt.")
@_flag("monitoring_config_file", _FILE, None, "Moves the Prometheus metrics, or turns them off.")
@_flag("ssl_config_file", _FILE, None, "An SSLConfig, for TLS on gRPC.")
@_flag("grpc_channel_arguments", str, "", "NAME=VALUE,... for the gRPC server.")
@_flag("enable_serialization_as_tensor_content", bool, False, "Put gRPC results in tensor_content.")
@_flag("enable_model_warmup", bool, True, "Run each version before it takes traffic.")
@_flag("num_request_iterations_for_warmup", _COUNT, 1, "How often to replay each warm-up request.")
@_flag("max_num_load_retries", int, 5, "For a version that fails and stays unchanged; negative is no limit.")
@_flag("load_retry_interval_micros", int, 60_000_000, "The time between those retries.")
@_flag("allow_version_labels_for_unavailable_models", bool, False, "Let a label name a version that is not loaded.")
@_flag("max_request_bytes", click.IntRange(1, 2**31 - 1), 64 << 20, "The size of the largest request.")
@_flag("max_waiting_requests", click.IntRange(1), 1024, "How many unbatched requests may wait for one signature.")
@_flag("drain_seconds", _SECONDS, 25, "How long requests in flight may take after SIGTERM.")
@_flag("config_reload_folder", _OptionalPath(exists=True, file_okay=False, path_type=Path), None,
       "Let gRPC clients replace the config, with models under this folder.")  # fmt: skip
@_flag("allow_kiln_files", bool, False, "Load .kiln files, and so run the machine code in them.")
@_flag("saved_model_tags", str, "", "The same as --tags.")
@_flag("mixed_precision", click.Choice(["bfloat16", ""]), "", "The same as --amp.")
@_flag("tensorflow_intra_op_parallelism", int, 0, "The same as --threads.")
@_flag("tensorflow_inter_op_parallelism", int, 0, "How many unbatched requests of one signature run at once.")
@_flag("tensorflow_session_parallelism", int, 0)
@_flag("use_alts_credentials", bool, False)
@_flag("enable_grpc_healthcheck_service", bool, True)  # it is always on
@_idle_flags
@click.option("--input", "inputs", multiple=True, metavar="NAME,...", help="Tensors to feed; found if left out.")
@compile_options
def command(model: str | None, inputs: tuple[str, ...], options: dict[str, Any], **flags: Any) -> None:
    """Serve models to TensorFlow Serving's clients, over gRPC and REST.

    MODEL is a SavedModel, a frozen graph, a Keras file, or a folder of numbered versions of one.
    """
    _check_usage(model, flags)
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", level=logging.WARNING)
    log = logging.getLogger("graphkiln._serving.server")
    log.setLevel(logging.INFO)
    logging.getLogger("aiohttp.server").addFilter(_is_our_fault)
    for library in _LIBRARIES:
        optional_library(library, "the server", "graphkiln[serve]")
    from graphkiln._batching import UnbatchedWarning
    from graphkiln._serving.server.server import serve

    warnings.simplefilter("ignore", UnbatchedWarning)  # the log says it, with the model's name
    for name in (*_IDLE_SWITCHES, *_IDLE_VALUES):
        if flags[name] is not None:
            log.warning("--%s has no effect", name)
    serve(_settings(model, _compile_options(options, split_names(inputs), flags), flags))
    # A version may be half compiled on another thread, and tearing the interpreter down under LLVM can crash.
    sys.stdout.flush()
    logging.shutdown()
    os._exit(0)


def _is_our_fault(record: logging.LogRecord) -> bool:
    """aiohttp logs a traceback for each request that is not valid HTTP, with which a client could fill the log."""
    error = record.exc_info[1] if record.exc_info else None
    return not type(error).__module__.startswith("aiohttp.")


def _check_usage(model: str | None, flags: dict[str, Any]) -> None:
    if not (model or flags["model_base_path"] or flags["model_config_file"]):
        raise click.UsageError("give MODEL, --model_base_path or --model_config_file")
    if model and flags["model_base_path"]:
        raise click.UsageError("give MODEL or --model_base_path, not both")
    if flags["batching_parameters_file"] and not flags["enable_batching"]:
        raise click.UsageError("--batching_parameters_file needs --enable_batching")
    if not (flags["port"] or flags["rest_api_port"] or flags["grpc_socket_path"]):
        raise click.UsageError("at least one of --port, --rest_api_port and --grpc_socket_path must be on")
    if flags["port"] and flags["port"] == flags["rest_api_port"]:
        raise click.UsageError("--port and --rest_api_port must differ")
    if flags["use_alts_credentials"]:
        raise click.UsageError("ALTS is not supported; --ssl_config_file turns on TLS")
    if not flags["model_name"] or not flags["host"]:
        raise click.UsageError("--model_name and --host cannot be empty")


def _parallelism(flags: dict[str, Any], kind: str) -> int:
    """0 leaves the choice to the server, as a negative number does."""
    given: list[int] = [flags[f"tensorflow_{name}_parallelism"] for name in (kind, "session")]
    return next((count for count in given if count > 0), 0)


def _compile_options(options: dict[str, Any], inputs: list[str], flags: dict[str, Any]) -> dict[str, Any]:
    more = {
        "inputs": inputs,
        "tags": split_names([flags["saved_model_tags"]]),
        "amp": flags["mixed_precision"] and graphkiln.Amp(flags["mixed_precision"]),
        "threads": _parallelism(flags, "intra_op"),
    }
    # Whoever can write to the model's folder must not thereby run code, so a name that ends in .mlir is not enough.
    trust_ir = bool(Options().with_defaults().trust_ir)
    return {name: value for name, value in more.items() if value} | {"trust_ir": trust_ir} | options


def _channel_value(text: str) -> int | str:
    """gRPC takes 32-bit integers and strings."""
    if not re.fullmatch(r"\s*[-+]?[0-9]+\s*", text):
        return text
    if not abs(float(text)) < 2**31:
        raise click.BadParameter(f"{text} does not fit in 32 bits", param_hint="--grpc_channel_arguments")
    return int(float(text))


def _settings(model: str | None, options: dict[str, Any], flags: dict[str, Any]) -> Settings:
    from graphkiln._serving.server import config
    from graphkiln._serving.server.servable import LoadOptions
    from graphkiln._serving.server.server import Settings

    def read(flag: str, reader: Callable[[Path], Any], default: Any) -> Any:
        return reader(flags[flag]) if flags[flag] else default

    path = config.local_path(model or flags["model_base_path"] or "", Path.cwd())
    batching = read("batching_parameters_file", config.read_batching, config.DEFAULT_BATCHING)
    read_models = functools.partial(config.read_models, may_be_empty=True)
    arguments = assignments(split_names([flags["grpc_channel_arguments"]]), "--grpc_channel_arguments")
    return Settings(
        models=read("model_config_file", read_models, [config.ModelConfig(flags["model_name"], path)]),
        load=LoadOptions(
            compile=options,
            batching=batching if flags["enable_batching"] else None,
            per_model_batching=flags["enable_per_model_batching_parameters"],
            run_threads=_parallelism(flags, "inter_op") or max(usable_cores(), _FEWEST_RUN_THREADS),
            most_waiting=flags["max_waiting_requests"],
            warms_up=flags["enable_model_warmup"],
            warmup_rounds=max(flags["num_request_iterations_for_warmup"], 1),
            allows_compiled=flags["allow_kiln_files"],
        ),
        host=flags["host"].strip("[]"),
        grpc_port=flags["port"],
        grpc_socket=flags["grpc_socket_path"],
        rest_port=flags["rest_api_port"],
        rest_timeout=flags["rest_api_timeout_in_ms"] / 1e3,
        most_bytes=flags["max_request_bytes"],
        drain_seconds=flags["drain_seconds"],
        version_poll_seconds=flags["file_system_poll_wait_seconds"],
        awaits_any_path=bool(flags["model_base_path"] or flags["model_config_file"]),
        config_file=flags["model_config_file"],
        config_poll_seconds=flags["model_config_file_poll_wait_seconds"],
        reload_folder=flags["config_reload_folder"] and flags["config_reload_folder"].absolute(),
        most_load_retries=flags["max_num_load_retries"],
        load_retry_seconds=flags["load_retry_interval_micros"] / 1e6,
        allows_dangling_labels=flags["allow_version_labels_for_unavailable_models"],
        allows_cors=flags["rest_api_enable_cors_support"],
        writes_content=flags["enable_serialization_as_tensor_content"],
        metrics_path=read("monitoring_config_file", config.read_metrics_path, config.METRICS_PATH),
        tls=read("ssl_config_file", config.read_tls, None),
        channel_arguments={key: _channel_value(text) for key, text in arguments.items()},
    )
