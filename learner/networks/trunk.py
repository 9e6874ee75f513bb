"""The encoder and memory, which the policy and critics share, and how they are run over a window."""

from collections.abc import Mapping
from functools import cached_property

import torch
from torch import Tensor, nn

from common.data.spec import EnvSpec
from common.errors import InputError
from learner.data.batch import Batch, Tensors, pick
from learner.networks.inputs import Inputs
from learner.networks.layers import OneHot
from learner.networks.memory import Memory
from learner.networks.modes import in_mode, mode_dependent
from learner.networks.parts import Parts

_ACTIONS = ("continuous", "discrete")


class Trunk(nn.Module):
    """The encoder and then the memory, if any. Its `size` features are what policies and critics read."""

    def __init__(self, spec: EnvSpec, shapes: dict[str, tuple[int, ...]], parts: Parts, recurrent: bool) -> None:
        """`shapes` are those of the prepared observation's parts that it may see."""
        super().__init__()
        self.shapes = shapes
        self.one_hot = OneHot(spec.branches)
        self.encoder, self.encoded_size = parts.encoder(shapes)
        self.size = self.encoded_size
        self.memory = None
        if recurrent:
            self.memory, width = parts.memory(self.size + spec.action_size)
            self.size += width
        self.mode_dependent = mode_dependent(self)
        self.learns = any(parameter.requires_grad for parameter in self.parameters())

    def require_weights(self, section: str) -> None:
        """Refuses an auxiliary that would have nothing to train."""
        if not self.learns:
            raise InputError(f"{section} trains the encoder and memory, but this network's have no weights")

    def encode(self, observation: Mapping[str, Tensor]) -> Tensor:
        """Runs the encoder on the parts of N prepared observations that it may see."""
        return self.encoder({name: observation[name] for name in self.shapes})

    def remember(self, encoded: Tensor, previous: Mapping[str, Tensor], state: Tensor) -> tuple[Tensor, Tensor]:
        """Gives features for [B, T] encoded observations and the actions before them, and the state after the last."""
        assert self.memory is not None
        remembered, state = self.memory(self._with_actions(encoded, previous), state)
        return torch.cat([encoded, remembered], dim=2), state

    def warm_up(self, encoded: Tensor, previous: Mapping[str, Tensor], state: Tensor, active: Tensor) -> Tensor:
        """Gives the state after those of the same [B, T] steps that are `active`. Call it without gradients."""
        assert self.memory is not None
        sequence = self._with_actions(encoded, previous)
        if type(self.memory) is Memory:  # a user's, even a subclass, promises only `forward`
            return self.memory.warm_up(sequence, state, active)
        for row in range(sequence.shape[1]):
            _, stepped = self.memory(sequence[:, row : row + 1].contiguous(), state)
            state = torch.where(active[:, row, None], stepped, state)
        return state

    def step(self, observation: Mapping[str, Tensor], carried: Mapping[str, Tensor]) -> tuple[Tensor, Tensor | None]:
        """Gives one acting step's features and the next state. `carried` holds `state` and the previous action."""
        encoded = self.encode(observation)
        if self.memory is None:
            return encoded, None
        previous = {name: carried[f"previous_{name}"][:, None] for name in _ACTIONS if f"previous_{name}" in carried}
        features, state = self.remember(encoded[:, None], previous, carried["state"])
        return features[:, 0], state

    def _with_actions(self, encoded: Tensor, previous: Mapping[str, Tensor]) -> Tensor:
        actions = [self.one_hot(action) if name == "discrete" else action for name, action in previous.items()]
        return torch.cat([encoded, *actions], dim=2)


class Features:
    """A trunk's features for one batch, each as [rows, size]. Without memory, only those asked for are computed."""

    def __init__(self, trunk: Trunk, inputs: Inputs, batch: Batch, burn_in: Tensor) -> None:
        self._trunk = trunk
        self._inputs = inputs
        self._batch = batch
        self._burn_in = burn_in
        self.refreshed_state: Tensor | None = None
        """The state at which the episode's next window starts its burn-in."""
        self._unrolled = self._unroll() if trunk.memory else None

    def compute_now(self, everywhere: bool) -> None:
        """Computes the trained steps' features, or all, so that they have gradients wherever they are first read."""
        if everywhere and self._unrolled is None:
            self._unrolled = self._encode_rows(slice(self._batch.window.burn_in, None))
        _ = self.trained

    @cached_property
    def trained(self) -> Tensor:
        """The features of the states in which the trained steps were taken, as [N, size]."""
        if self._unrolled is not None:
            return self._batch.trained(self._unrolled)
        return self._encode({name: self._batch.trained(self._batch.observations(name)) for name in self._inputs.shapes})

    def at(self, positions: Tensor) -> Tensor:
        """Gives the features at [B, M] positions in the windows, as [N, size]."""
        if self._unrolled is not None:
            return pick(self._unrolled, positions)
        return self._encode({name: pick(self._batch.observations(name), positions) for name in self._inputs.shapes})

    def everywhere(self) -> Tensor:
        """Gives the features of all T + 1 observations of each window, as [B * (T + 1), size]."""
        burn_in = self._batch.window.burn_in
        return (self._encode_rows(slice(burn_in, None)) if self._unrolled is None else self._unrolled).flatten(0, 1)

    def _unroll(self) -> Tensor:
        """Runs the memory from the stored state: through the burn-in without gradients, and then through the rest."""
        columns, window = self._batch.columns, self._batch.window
        # A member whose own burn-in is shorter than the window's skips the first rows.
        first_row = window.burn_in - self._burn_in.long().clamp(max=window.burn_in)
        state = columns["state"].index_select(1, first_row[None])[:, 0]
        if window.burn_in:
            with torch.no_grad(), in_mode(self._trunk.mode_dependent, training=False):
                rows = slice(window.burn_in)
                active = columns["valid"][:, rows] & (torch.arange(window.burn_in, device=state.device) >= first_row)
                state = self._trunk.warm_up(self._encode_rows(rows), self._actions(rows), state, active)
        encoded = self._encode_rows(slice(window.burn_in, None))
        split = window.trained - window.burn_in  # where the next window's burn-in starts
        pieces = []
        if split > 0:
            piece, state = self._remember(encoded[:, :split], window.burn_in, state)
            pieces.append(piece)
            encoded = encoded[:, split:]
        self.refreshed_state = state.detach()
        return torch.cat([*pieces, self._remember(encoded, window.burn_in + max(split, 0), state)[0]], dim=1)

    def _remember(self, encoded: Tensor, first_row: int, state: Tensor) -> tuple[Tensor, Tensor]:
        return self._trunk.remember(encoded, self._actions(slice(first_row, first_row + encoded.shape[1])), state)

    def _actions(self, rows: slice) -> Tensors:
        return {name: self._batch.columns[name][:, rows] for name in _ACTIONS if name in self._batch.columns}

    def _encode_rows(self, rows: slice) -> Tensor:
        observed = {name: self._batch.columns[name][:, rows].flatten(0, 1) for name in self._inputs.shapes}
        return self._encode(observed).unflatten(0, (len(self._batch.terminal), -1))

    def _encode(self, observed: Mapping[str, Tensor]) -> Tensor:
        return self._trunk.encode(self._inputs(observed))
