"""What a run needs of a machine and of a message, and what this machine has."""

from common.config import Config
from common.config.algorithms import OnPolicyConfig
from common.data.layout import Layout
from common.errors import InputError
from common.process.resources import available_memory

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
