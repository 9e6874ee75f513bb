"""The table of demonstrations. It is filled once, from the evolver's copy, and never evicts."""

import math
import tempfile
import weakref
from collections.abc import Callable
from pathlib import Path

import grpc
import numpy as np

from common.config import Config
from common.data.codec import Array, Columns
from common.data.extra_windows import DEMONSTRATED, HELD_OUT, with_prefix
from common.data.layout import Column, Layout, check_shapes, find_bad_value
from common.data.sizes import PIECE_BYTES, buffer_bytes, pool_bytes, show_bytes
from common.errors import InputError, MessageError, RunError
from common.process.resources import available_memory
from common.rpc.channels import is_refusal
from common.rpc.evolver_client import EvolverClient
from common.runs.demonstrations import Contents
from common.v1 import evolver_pb2 as pb
from replay.buffer.storage import NO_ROW, Storage
from replay.persistence.dump import read_chunks

_GROWTH = 1.25
_HELD_OUT_BYTES = 1 << 20
_MOST_ROUND_BYTES = 4 * PIECE_BYTES  # of demonstrations for one round; the learner uses them again if they run out


class Demonstrations:
    """Holds the episodes in the same storage as a replay buffer does, and draws windows of them evenly."""

    def __init__(self, config: Config, layout: Layout, path: Path, seed: int) -> None:
        """`path` is a run's copy of its demonstrations. Raises InputError if they do not fit in memory."""
        contents = Contents.read(path)
        needs = config.needs
        self._layout = layout = layout.without_hindsight
        self._random = np.random.default_rng([seed, 1])
        self._batch_size = needs.batch_size
        self._windows = config.demonstrated_windows
        self._on_policy = needs.on_policy
        window_bytes = needs.window.rows * layout.step_bytes
        self._most_for_a_round = max(1, _MOST_ROUND_BYTES // window_bytes)
        self._most_held_out = min(max(needs.batch_size, _HELD_OUT_BYTES // window_bytes), 8 * needs.batch_size)
        rows = contents.steps + contents.episodes + 2  # the ring must never come round
        _require_memory(buffer_bytes(layout, rows))
        table = weakref.proxy(self)
        self.storage = Storage(layout, needs.window, rows, lambda name: table.grow(name))
        starts, lengths = self._fill(path)
        is_held_out = _held_out(starts, lengths, config.demonstrations.held_out or 0)
        self._trained = starts[~is_held_out]
        self._held_out = starts[is_held_out]

    @property
    def size(self) -> int:
        """How many windows are trained on."""
        return len(self._trained)

    def grow(self, name: str) -> bool:
        """Makes room for more frames, since none may be dropped."""
        column = self.storage.framed[name]
        size = math.ceil(_GROWTH * column.size)
        _require_memory(pool_bytes(column.cut, size))
        column.grow(size)
        return True

    def beside(self, own: Columns, batches: int) -> Columns:
        """Draws the windows that go with `own`, which is what another table gave for that many batches.

        On-policy they are one batch, in proportion to the windows of the round. Any held-out windows are one batch too.
        """
        shape = (batches, self._windows)
        if self._on_policy:
            wanted = math.ceil(own["valid"].shape[1] * self._windows / self._batch_size)
            shape = (1, min(wanted, self._most_for_a_round))
        columns = with_prefix(DEMONSTRATED, self._read(self._random.choice(self._trained, shape)))
        if len(self._held_out):
            # If they all fit, the loss has no noise.
            chosen = self._random.choice(self._held_out, min(len(self._held_out), self._most_held_out), replace=False)
            columns |= with_prefix(HELD_OUT, self._read(chosen[None]))
        return columns

    def refresh_states(self, update: Columns) -> None:
        """Takes the recurrent states that a learner has reached after the windows named by `key`."""
        if "state" not in self._layout.columns or update.keys() != {"key", "state"}:
            raise MessageError("an update of demonstrations holds key and state, and needs a memory")
        keys = update["key"]
        check_shapes(update, {"key": Column((), "int64"), "state": self._layout.columns["state"]}, keys.size)
        if problem := find_bad_value(update, self._layout.spec):
            raise MessageError(problem)
        is_known = (keys >= 0) & (keys < self.storage.written)
        self.storage.refresh_states(keys[is_known], update["state"][is_known])

    def _read(self, starts: Array) -> Columns:
        windows = self.storage.windows(starts.ravel(), packed=True)
        return {name: each.reshape(*starts.shape, *each.shape[1:]) for name, each in windows.items()} | {"key": starts}

    def _fill(self, path: Path) -> tuple[Array, Array]:
        """Gives the rows at which windows start, and each episode's steps. Rows are in the file's order."""
        starts = []
        lengths: dict[int, int] = {}
        tail = NO_ROW
        for chunks in read_chunks(path, self._layout):
            appended = self.storage.append(chunks, np.where(chunks.first_step > 0, tail, NO_ROW))
            tail = int(appended.tails[-1])
            starts.append(appended.ready)
            lengths.update(zip(chunks.episode.tolist(), (chunks.first_step + chunks.length).tolist(), strict=True))
        return np.sort(np.concatenate(starts)), np.array(list(lengths.values()))


def fetch_demonstrations(
    evolver: EvolverClient, folder: Path | None, load: Callable[[Path], Demonstrations]
) -> Demonstrations | None:
    """Downloads the run's copy into `folder` or a temporary one, and loads it. Gives None if the evolver is away."""
    call = evolver.stub.DownloadDemonstrations(pb.DownloadDemonstrationsRequest())
    try:
        with tempfile.TemporaryDirectory(dir=folder, prefix="demonstrations-") as scratch:
            path = Path(scratch, "demonstrations.safetensors")
            with path.open("wb") as file:
                for piece in call:
                    file.write(piece.data)
                    if not evolver.running():
                        return None
            return load(path)
    except grpc.RpcError as error:
        if is_refusal(error):
            raise RunError(f"the evolver cannot send the demonstrations: {error.details()}") from None
        return None
    except OSError as error:
        raise RunError(
            f"cannot write the demonstrations to {folder or tempfile.gettempdir()}: {error.strerror}"
        ) from error
    finally:
        call.cancel()


def _held_out(starts: Array, lengths: Array, share: float) -> Array:
    """Says which windows are held out: evenly spaced whole episodes or, if those are too few, the end of each.

    Neighbouring steps are alike, so holding out single steps would hide overfitting.
    """
    ends = np.cumsum(lengths + 1)
    episode = np.searchsorted(ends, starts, side="right")
    if len(lengths) * share >= 1:
        return np.diff(np.floor(share * np.arange(len(lengths) + 1)))[episode] > 0
    windows = np.bincount(episode)
    from_the_end = np.cumsum(windows)[episode] - np.arange(len(starts))
    is_held_out: Array = from_the_end <= np.minimum(np.ceil(share * windows), windows - 1)[episode]
    if share and len(lengths) > 1 and not is_held_out.any():  # each episode is a single window
        is_held_out = episode == episode[-1]
    return is_held_out


def _require_memory(needed: int) -> None:
    if needed > (available := available_memory()):
        raise InputError(
            f"the demonstrations need {show_bytes(needed)} of memory, but the replay server has {show_bytes(available)}"
        )
