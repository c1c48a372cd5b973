"""How many threads an executable uses."""

import numbers
import os
from collections.abc import Iterator
from pathlib import Path

from cinn_py.errors import ArgumentError
from cinn_py.support.system import require_linux

MAX_THREADS = 1024  # the length of the arrays in pool.ll


def thread_count(requested: int | None) -> int:
    """The request, else `CINN_PY_THREADS`, else as many cores as this process may use."""
    require_linux()
    if requested is not None:
        return _checked(requested, "threads")
    if setting := os.environ.get("CINN_PY_THREADS", "").strip():
        return _checked(int(setting) if setting.isdecimal() else setting, "CINN_PY_THREADS")
    return min(len(os.sched_getaffinity(0)), MAX_THREADS, *cgroup_limits())


def cgroup_limits(root: Path = Path("/")) -> Iterator[int]:
    """The CPU quotas of this process's control groups and their ancestors, in cores.

    They are rounded down, because a group that overdraws its quota is stalled for tens of milliseconds.
    """
    for membership in _words(root / "proc/self/cgroup", separator="\n"):
        match membership.split(":", 2):
            case [_, "", group]:  # version 2
                mount, files = root / "sys/fs/cgroup", ["cpu.max"]
            case [_, controllers, group] if "cpu" in controllers.split(","):
                mount, files = root / "sys/fs/cgroup/cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
            case _:
                continue
        leaf = Path(group.lstrip("/"))
        for level in (leaf, *leaf.parents):
            match [word for file in files for word in _words(mount / level / file)]:
                case [quota, period] if quota.isdecimal():  # no limit is "max" or "-1"
                    yield max(1, int(quota) // int(period))


def _words(path: Path, separator: str | None = None) -> list[str]:
    try:
        return os.fsdecode(path.read_bytes()).split(separator)
    except OSError:
        return []


def _checked(count: object, name: str) -> int:
    if isinstance(count, bool) or not isinstance(count, numbers.Integral) or not 1 <= int(count) <= MAX_THREADS:
        raise ArgumentError(f"{name} must be a whole number from 1 to {MAX_THREADS}, not {count!r}")
    return int(count)
