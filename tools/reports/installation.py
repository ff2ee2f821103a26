"""What `graphkiln doctor` says about this machine. Each function gives a line of its report, or raises."""

from __future__ import annotations

import importlib
import importlib.metadata
import os
import platform
import uuid
from pathlib import Path

from graphkiln._storage.cache_folder import CacheFolder
from graphkiln._storage.release import source_digest
from graphkiln._version import VERSION
from graphkiln.backends.ptx.loading import driver_of
from graphkiln.runtime.cores import quota, usable_cores
from graphkiln.runtime.processor import default_arch, host_target

_PACKAGES = ("numpy", "llvmlite", "ml_dtypes", "protobuf", "lark", "cuda-bindings")
_SETTINGS = ("GRAPHKILN_CPU", "GRAPHKILN_TF32", "GRAPHKILN_GUARD_PAGES", "GRAPHKILN_LIMITS", "CUDA_VISIBLE_DEVICES")
"""Only those that change results, since others may hold secrets."""


def versions() -> str:
    return f"graphkiln {VERSION} ({source_digest()}), Python {platform.python_version()}, {platform.platform()}"


def packages() -> str:
    found = ((name, next(iter(importlib.metadata.distributions(name=name)), None)) for name in _PACKAGES)
    return ", ".join(f"{name} {package.version if package else 'absent'}" for name, package in found)


def settings() -> str:
    return " ".join(f"{name}={os.environ[name]}" for name in _SETTINGS if name in os.environ) or "none"


def processor() -> str:
    import llvmlite.binding as llvm

    share = quota(Path("/proc/self/cgroup"), Path("/sys/fs/cgroup"))
    cores = f"{usable_cores()} usable cores of {os.cpu_count()}, quota {share:g}".replace("inf", "none")
    return f"{llvm.get_host_cpu_name()}, {host_target(default_arch())}; {cores}; LLVM {llvm.llvm_version_info[0]}"


def cache() -> str:
    """A folder that cannot be used is no failure: it costs only time."""
    if (folder := CacheFolder.chosen(True)) is None:
        return "off"
    folder.write(key := uuid.uuid4().hex, {})
    if folder.read(key) is None:
        return f"{folder.path} is not used: it cannot be written, or others may write to it"
    folder.remove(key)
    return f"{folder.path} works, up to {folder.most_bytes >> 20} MiB"


def card(target: str) -> str:
    device = driver_of(target).device
    return (
        f"{device.name}, sm_{device.capability}, {device.multiprocessors} multiprocessors, "
        f"{device.memory_bytes >> 20} MiB, {device.shared_bytes >> 10} KiB shared"
    )


def driver() -> str:
    _, version = importlib.import_module("cuda.bindings.driver").cuDriverGetVersion()
    return f"for CUDA {version // 1000}.{version % 1000 // 10}"
