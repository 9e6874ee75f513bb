"""A recurrent layer whose whole state is one flat vector, so that it can be stored and sent like any column."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from learner.networks import recurrence


class Memory(nn.Module):
    """A GRU or an LSTM. An LSTM's state is twice its width."""

    def __init__(self, inputs: int, state_size: int, kind: str = "gru") -> None:
        super().__init__()
        self.spelled_out = False
        """Take one step in elementary operations, for runtimes that lack recurrent layers."""
        self._width = state_size // 2 if kind == "lstm" else state_size
        self.embed = nn.Sequential(nn.Linear(inputs, self._width), nn.ReLU())
        self.cell = (nn.LSTM if kind == "lstm" else nn.GRU)(self._width, self._width)

    def forward(self, sequence: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """Gives [B, T, width] outputs and the next state, for [B, T, inputs] and a [B, state_size] state."""
        if self.spelled_out:
            state = self._step(self.embed(sequence[:, 0]), state)
            return state[:, None, : self._width], state
        by_time = self.embed(sequence).transpose(0, 1)
        state = state[None]
        if isinstance(self.cell, nn.LSTM):
            halves = state[..., : self._width].contiguous(), state[..., self._width :].contiguous()
            outputs, halves = self.cell(by_time, halves)
            state = torch.cat(halves, dim=2)
        else:
            outputs, state = self.cell(by_time, state.contiguous())
        return outputs.transpose(0, 1), state[0]

    def warm_up(self, sequence: Tensor, state: Tensor, active: Tensor) -> Tensor:
        """Gives the state after those steps of [B, T, inputs] that are `active`, [B, T]. Call it without gradients."""
        input_weight, weight, input_bias, bias = self.cell.parameters()
        given = functional.linear(self.embed(sequence.transpose(0, 1)), input_weight, input_bias)
        active = active.T[:, :, None]
        if isinstance(self.cell, nn.LSTM):
            hidden, cell = state.split(self._width, dim=1)
            return torch.cat(recurrence.lstm(given, hidden, cell, weight, bias, active)[1:], dim=1)
        return recurrence.gru(given, state, weight, bias, active)[1]

    def _step(self, inputs: Tensor, state: Tensor) -> Tensor:
        input_weight, hidden_weight, input_bias, hidden_bias = self.cell.parameters()
        hidden, width = state[:, : self._width], self._width
        given = functional.linear(inputs, input_weight, input_bias)
        kept = functional.linear(hidden, hidden_weight, hidden_bias)
        gates = (given + kept).split(width, dim=1)
        if isinstance(self.cell, nn.LSTM):
            cell = gates[1].sigmoid() * state[:, width:] + gates[0].sigmoid() * gates[2].tanh()
            return torch.cat([gates[3].sigmoid() * cell.tanh(), cell], dim=1)
        candidate = (given[:, 2 * width :] + gates[0].sigmoid() * kept[:, 2 * width :]).tanh()
        return candidate + gates[1].sigmoid() * (hidden - candidate)
