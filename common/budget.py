"""What a run needs of a machine and of a message, and what this machine has."""

import ctypes
import math
import os
import platform
import socket
from pathlib import Path

import psutil

from common.config import Config
from common.config.algorithms import OnPolicyConfig
from common.errors import InputError
from common.layout import Layout

MAX_MESSAGE_BYTES = 256 << 20

_DEFAULT_CAPACITY = 1_000_000
_DEFAULT_TABLE_BYTES = 4 << 30
_SLOT_OVERHEAD_BYTES = 48  # links, step number, ending and the sampler's entry


def table_capacity(config: Config, layout: Layout) -> int:
    fitting = min(_DEFAULT_CAPACITY, _DEFAULT_TABLE_BYTES // (layout.step_bytes + _SLOT_OVERHEAD_BYTES))
    if config.on_policy:  # a queue holds a round, which is read in one message
        return min(fitting, MAX_MESSAGE_BYTES // layout.step_bytes)
    return config.replay.capacity or max(fitting, config.replay.min_size, config.least_capacity)


def table_bytes(config: Config, layout: Layout) -> int:
    return table_capacity(config, layout) * (layout.step_bytes + _SLOT_OVERHEAD_BYTES)


def batch_bytes(config: Config, layout: Layout) -> int:
    return config.batch_size * config.window.rows * (layout.step_bytes + 16)


def check_batch_fits(config: Config, layout: Layout) -> None:
    check_message_fits("one batch", batch_bytes(config, layout), "lower algorithm.batch_size or algorithm.n_step")
    if isinstance(config.algorithm, OnPolicyConfig):
        size = 4 * (config.algorithm.rollout_steps or 0) * layout.step_bytes
        check_message_fits("a rollout, with room for padding,", size, "lower algorithm.rollout_steps")


def check_message_fits(what: str, size: int, advice: str) -> None:
    if size > MAX_MESSAGE_BYTES - (1 << 20):
        raise InputError(
            f"{what} takes {show_bytes(size)}, but a message holds {show_bytes(MAX_MESSAGE_BYTES)}; {advice}"
        )


def check_table_fits(config: Config, layout: Layout, promised: int = 0, tables: int = 1) -> None:
    """`promised` is memory that other tables will fill but have not touched yet."""
    needed, available = tables * table_bytes(config, layout), max(0, available_memory() - promised)
    if needed > available:
        each = f" for each of {tables} members" * (tables > 1)
        raise InputError(
            f"a replay table of {table_capacity(config, layout):,} steps{each} needs {show_bytes(needed)} of memory, "
            f"but {show_bytes(available)} is available; lower replay.capacity"
        )


def show_bytes(size: float) -> str:
    return f"{size / 2**30:,.1f} GiB" if size >= 2**30 else f"{size / 2**20:,.1f} MiB"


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
