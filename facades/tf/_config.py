"""What scripts say about devices, threads and logs. Of all that, only threads and timeouts have a meaning here."""

from __future__ import annotations

import contextlib
import functools
import logging as python_logging
from typing import Any, NamedTuple

from graphkiln._formats.schema import class_in, pool_with
from graphkiln.tf._namespaces import Namespace

_MESSAGES = {
    "ConfigProto": """device_count:string>int32=1 intra_op_parallelism_threads:int32=2 gpu_options:GPUOptions=6
        inter_op_parallelism_threads:int32=5 allow_soft_placement:bool=7 log_device_placement:bool=8
        use_per_session_threads:bool=9 graph_options:GraphOptions=10 operation_timeout_in_ms:int64=11""",
    "GPUOptions": """per_process_gpu_memory_fraction:double=1 allocator_type:string=2 allow_growth:bool=4
        visible_device_list:string=5 force_gpu_compatible:bool=8""",
    "GraphOptions": "optimizer_options:OptimizerOptions=3 infer_shapes:bool=5",
    "OptimizerOptions": "do_constant_folding:bool=2 opt_level:sint32=3 global_jit_level:sint32=5",
    "RunOptions": "timeout_in_ms:int64=2 report_tensor_allocations_upon_oom:bool=7",
}
_pool = pool_with(_MESSAGES, {})
MESSAGES = {name: class_in(_pool, name) for name in _MESSAGES}

defaults: dict[str, Any] = {}
"""Options for whatever is compiled from now on."""


class PhysicalDevice(NamedTuple):
    name: str
    device_type: str


def ignored(*args: Any, **kwargs: Any) -> None:
    """Taken for TensorFlow's sake."""


def device(name: Any) -> contextlib.AbstractContextManager[None]:
    return contextlib.nullcontext()


def _devices(prefix: str, device_type: str | None = None) -> list[PhysicalDevice]:
    return [PhysicalDevice(f"{prefix}:CPU:0", "CPU")] if device_type in (None, "CPU") else []


def _set_threads(num_threads: int) -> None:
    defaults["threads"] = num_threads or None


_physical = functools.partial(_devices, "/physical_device")
_OF_DEVICES: dict[str, Any] = {
    "list_physical_devices": _physical,
    "get_visible_devices": _physical,
    "list_logical_devices": functools.partial(_devices, "/device"),
    **dict.fromkeys(("set_visible_devices", "set_memory_growth", "set_virtual_device_configuration"), ignored),
}
config = Namespace(
    "config",
    **_OF_DEVICES,
    **dict.fromkeys(("set_soft_device_placement", "set_logical_device_configuration"), ignored),
    experimental=Namespace("config.experimental", **_OF_DEVICES, enable_op_determinism=ignored),
    optimizer=Namespace("config.optimizer", set_jit=ignored, set_experimental_options=ignored),
    threading=Namespace(
        "config.threading", set_intra_op_parallelism_threads=_set_threads, set_inter_op_parallelism_threads=ignored
    ),
)
test = Namespace(
    "test",
    gpu_device_name=lambda: "",
    **dict.fromkeys(("is_gpu_available", "is_built_with_cuda", "is_built_with_gpu_support"), lambda *_, **__: False),
)

logger = python_logging.getLogger("graphkiln.tf")
logging = Namespace(
    "logging",
    set_verbosity=logger.setLevel,
    get_verbosity=logger.getEffectiveLevel,
    warn=logger.warning,
    **{name: getattr(logger, name) for name in ("debug", "info", "warning", "error", "fatal", "log")},
    **{name: getattr(python_logging, name) for name in ("DEBUG", "INFO", "WARN", "ERROR", "FATAL")},
)
