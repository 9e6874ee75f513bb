"""What this machine has: memory, cores and a name."""

import ctypes
import math
import os
import platform
import socket
from pathlib import Path

import psutil


def available_memory(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    available = psutil.virtual_memory().available
    limit = _numbers(cgroup / "memory.max") or _numbers(cgroup / "memory/memory.limit_in_bytes")
    return min(available, limit[0] - psutil.Process().memory_info().rss) if limit else available


def available_cores(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """Unlike os.cpu_count(), this respects affinity and a container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quota = _numbers(cgroup / "cpu.max") or [
        *_numbers(cgroup / "cpu/cpu.cfs_quota_us"),
        *_numbers(cgroup / "cpu/cpu.cfs_period_us"),
    ]
    return max(1, min(cores, math.floor(quota[0] / quota[1]))) if len(quota) == 2 else cores


def keep_freed_memory() -> None:
    """glibc hands large blocks back to the kernel at once, so each update would fault its buffers in afresh."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        ctypes.CDLL(None).mallopt(mmap_threshold, 32 << 20)
        ctypes.CDLL(None).mallopt(trim_threshold, 256 << 20)


def machine_name() -> str:
    """The same in every container on one kernel."""
    boot_id = Path("/proc/sys/kernel/random/boot_id")
    return boot_id.read_text().strip() if boot_id.exists() else socket.gethostname()


def _numbers(path: Path) -> list[int]:
    return [int(word) for word in path.read_text().split() if word.isdigit()] if path.exists() else []
