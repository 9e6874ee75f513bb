"""A recurrent layer whose whole state is one flat vector, so that it can be stored and sent like any column."""

import torch
from torch import Tensor, nn


class Memory(nn.Module):
    """([B, T, inputs], state [B, state_size]) to ([B, T, width], next state). An LSTM's state is twice its width."""

    def __init__(self, inputs: int, state_size: int, kind: str = "gru") -> None:
        super().__init__()
        self._width = state_size // 2 if kind == "lstm" else state_size
        self.embed = nn.Sequential(nn.Linear(inputs, self._width), nn.ReLU())
        self.cell = (nn.LSTM if kind == "lstm" else nn.GRU)(self._width, self._width)

    def forward(self, sequence: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        by_time, state = self.embed(sequence).transpose(0, 1), state[None]
        if isinstance(self.cell, nn.LSTM):
            halves = state[..., : self._width].contiguous(), state[..., self._width :].contiguous()
            outputs, halves = self.cell(by_time, halves)
            state = torch.cat(halves, dim=2)
        else:
            outputs, state = self.cell(by_time, state.contiguous())
        return outputs.transpose(0, 1), state[0]
