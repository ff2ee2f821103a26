"""How many threads this process can keep busy."""

from __future__ import annotations

import functools
import math
import operator
import os
import sys
from pathlib import Path
from typing import Any

from graphkiln._formats import system
from graphkiln.ir.errors import InvalidArgumentError


def checked_threads(threads: Any) -> int | None:
    """The user's `threads=`."""
    if threads is not None and not (hasattr(threads, "__index__") and threads >= 1):
        raise InvalidArgumentError(f"threads must be a positive integer, got {threads!r}")
    return None if threads is None else min(operator.index(threads), sys.maxsize)


def usable_cores() -> int:
    """Those that it may run on, or fewer if a container's quota would throttle that many."""
    # Workers spin, so one more than the quota covers would get them all throttled.
    return max(math.floor(min(system.allowed_cores(), _own_quota())), 1)


@functools.cache
def _own_quota() -> float:
    return quota(Path("/proc/self/cgroup"), Path("/sys/fs/cgroup"))


def quota(membership: Path, root: Path) -> float:
    """In cores: the least that the process's control groups, of version 1 or 2, or their parents allow."""
    least = math.inf
    for line in _read(membership).splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        # The kernel may say `cpuacct,cpu` where the folder is `cpu,cpuacct`. Most systems also link `cpu` to it.
        folders = [controllers, ",".join(sorted(controllers.split(","))), "cpu"] if controllers else [""]
        top = next((root / name for name in folders if os.path.isdir(root / name)), root)
        # A container may see its own group as the root, under which the named path does not exist.
        for part in (Path(group.lstrip("/")), *Path(group.lstrip("/")).parents):
            names = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
            match " ".join(_read(top / part / name) for name in names).split():
                case [share, period] if share.isdecimal() and period.isdecimal() and int(period):
                    least = min(least, int(share) / int(period))
    return least


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="surrogateescape")
    except OSError:
        return ""
