"""A GRU's and an LSTM's passes over time, each as one torch operator.

A compiler would unroll torch's own layers, so a build would take longer with every step of a window. These operators
are opaque to it. They hold only the few operations of each step that depend on the step before. The rest is done for
all steps at once, outside them, where a compiler can fuse it.

Sequences are [T, B, ...], H is the width, and gates are in torch's order. `given` is the inputs' part of the gates.
`active` is [T, B, 1] and says which steps change the state. It is empty if all do, which gradients require.
"""

import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

_LIBRARY = torch.library.Library("covey", "DEF")  # `torch.library.custom_op` would import the compiler


def gru(
    given: Tensor, hidden: Tensor, weight: Tensor, bias: Tensor, active: Tensor | None = None
) -> tuple[Tensor, ...]:
    """Gives the outputs, [T, B, H], and the last state. `weight` and `bias` are those that apply to the state."""
    inputs = (given.float(), hidden.float(), weight, bias, _mask(active, given))
    states: Tensor = _Gru.apply(*inputs)  # type: ignore[no-untyped-call]
    return states[1:], states[-1]


def lstm(
    given: Tensor, hidden: Tensor, cell: Tensor, weight: Tensor, bias: Tensor, active: Tensor | None = None
) -> tuple[Tensor, ...]:
    """Gives the outputs, [T, B, H], and the last hidden state and cell."""
    inputs = (given.float() + bias, hidden.float(), cell.float(), weight, _mask(active, given))
    states, cell = _Lstm.apply(*inputs)  # type: ignore[no-untyped-call]
    return states[1:], states[-1], cell


def _mask(active: Tensor | None, given: Tensor) -> Tensor:
    return given.new_zeros(0, dtype=torch.bool) if active is None else active


class _Gru(torch.autograd.Function):
    """r, z = sigmoid(given + W h + b); n = tanh(given + r (W h + b)); h' = n + z (h - n) (Cho et al. 2014)."""

    @staticmethod
    def forward(context: Any, given: Tensor, hidden: Tensor, weight: Tensor, bias: Tensor, active: Tensor) -> Tensor:
        states, gates, candidates = torch.ops.covey.gru(given, hidden, weight, bias, active)
        context.save_for_backward(states, gates, candidates, weight)
        return states

    @staticmethod
    def backward(context: Any, *of_outputs: Tensor) -> tuple[Tensor | None, ...]:
        states, gates, candidates, weight = context.saved_tensors
        reset, update, kept = gates.chunk(3, dim=2)
        # How each step's new state changes with each of its gates, before their activations.
        by_candidate = (1 - update) * (1 - candidates.square())
        by_reset = by_candidate * kept * reset * (1 - reset)
        by_update = (states[:-1] - candidates) * update * (1 - update)
        slopes = torch.stack([by_reset, by_update, by_candidate * reset], dim=2)
        of_states, of_gates = torch.ops.covey.gru_backward(of_outputs[0], slopes, update, weight)
        of_given = torch.cat([of_gates[:, :, :2].flatten(2), of_states[1:] * by_candidate], dim=2)
        of_gates = of_gates.flatten(2).flatten(0, 1)
        return of_given, of_states[0], of_gates.T @ states[:-1].flatten(0, 1), of_gates.sum(0), None


class _Lstm(torch.autograd.Function):
    """i, f, g, o = activations(given + W h); c' = f c + i g; h' = o tanh(c') (Hochreiter and Schmidhuber 1997)."""

    @staticmethod
    def forward(
        context: Any, given: Tensor, hidden: Tensor, cell: Tensor, weight: Tensor, active: Tensor
    ) -> tuple[Tensor, Tensor]:
        states, cells, gates = torch.ops.covey.lstm(given, hidden, cell, weight, active)
        context.save_for_backward(states, cells, gates, weight)
        return states, cells[-1].clone()

    @staticmethod
    def backward(context: Any, *of_outputs: Tensor) -> tuple[Tensor | None, ...]:
        states, cells, gates, weight = context.saved_tensors
        write, forget, candidate, read = gates.chunk(4, dim=2)
        squashed = cells[1:].tanh()
        # How the new cell changes with the first three gates, and the new state with the last and with the cell.
        by_write = candidate * write * (1 - write)
        by_forget = cells[:-1] * forget * (1 - forget)
        by_candidate = write * (1 - candidate.square())
        by_read = squashed * read * (1 - read)
        by_cell = read * (1 - squashed.square())
        slopes = torch.stack([by_write, by_forget, by_candidate, by_read], dim=2)
        of_hidden, of_cell, of_gates = torch.ops.covey.lstm_backward(*of_outputs, slopes, by_cell, forget, weight)
        of_gates = of_gates.flatten(2)
        return of_gates, of_hidden, of_cell, of_gates.flatten(0, 1).T @ states[:-1].flatten(0, 1), None


def _gru_steps(given: Tensor, hidden: Tensor, weight: Tensor, bias: Tensor, active: Tensor) -> tuple[Tensor, ...]:
    """Gives all T + 1 states; r, z and the candidate's W h + b, side by side; and the candidates."""
    width = hidden.shape[1]
    states = _starting_with(hidden, len(given))
    gates = _copy(bias.expand_as(given))
    gates[..., : 2 * width] += given[..., : 2 * width]
    candidates = _copy(given[..., 2 * width :])
    if not given.is_meta:
        state = states.unbind()
        weight = weight.T.contiguous()
        masks = active.unbind()
        rows = _by_step(gates, gates[..., : 2 * width], *gates.chunk(3, dim=2), candidates)
        for step, (whole, switches, reset, update, kept, candidate) in enumerate(rows):
            whole.addmm_(state[step], weight)
            switches.sigmoid_()
            candidate.addcmul_(reset, kept).tanh_()
            torch.lerp(candidate, state[step], update, out=state[step + 1])
            if masks:
                torch.where(masks[step], state[step + 1], state[step], out=state[step + 1])
    return states, gates, candidates


def _gru_steps_back(of_states: Tensor, slopes: Tensor, update: Tensor, weight: Tensor) -> tuple[Tensor, ...]:
    """Adds to each state's gradient what reaches it through later steps. Also gives the gates', as [T, B, 3, H]."""
    of_states = _copy(of_states)
    of_gates = _copy(slopes)
    if not slopes.is_meta:
        of_state = of_states.unbind()
        rows = _by_step(of_gates, of_gates.flatten(2), of_states[1:, :, None], update)
        for step, (by_gate, whole, of_next, carried) in reversed(list(enumerate(rows))):
            by_gate.mul_(of_next)
            of_state[step].addcmul_(of_state[step + 1], carried).addmm_(whole, weight)
    return of_states, of_gates


def _lstm_steps(given: Tensor, hidden: Tensor, cell: Tensor, weight: Tensor, active: Tensor) -> tuple[Tensor, ...]:
    """Gives all T + 1 states and cells, and the gates after their activations."""
    states = _starting_with(hidden, len(given))
    cells = _starting_with(cell, len(given))
    gates = _copy(given)
    if not given.is_meta:
        state = states.unbind()
        memory = cells.unbind()
        weight = weight.T.contiguous()
        masks = active.unbind()
        rows = _by_step(gates, gates[..., : 2 * hidden.shape[1]], *gates.chunk(4, dim=2))
        for step, (whole, switches, write, forget, candidate, read) in enumerate(rows):
            whole.addmm_(state[step], weight)
            switches.sigmoid_()
            torch.mul(forget, memory[step], out=memory[step + 1]).addcmul_(write, candidate.tanh_())
            torch.tanh(memory[step + 1], out=state[step + 1]).mul_(read.sigmoid_())
            if masks:
                torch.where(masks[step], state[step + 1], state[step], out=state[step + 1])
                torch.where(masks[step], memory[step + 1], memory[step], out=memory[step + 1])
    return states, cells, gates


def _lstm_steps_back(
    of_states: Tensor, of_cell: Tensor, slopes: Tensor, by_cell: Tensor, forget: Tensor, weight: Tensor
) -> tuple[Tensor, ...]:
    """Gives the gradients of the first state and cell, and the gates', as [T, B, 4, H]."""
    of_states = _copy(of_states)
    of_cell = _copy(of_cell)
    of_gates = _copy(slopes)
    if not slopes.is_meta:
        of_state = of_states.unbind()
        for_each_gate = of_cell[:, None]
        rows = _by_step(of_gates.flatten(2), of_gates[:, :, :3], of_gates[:, :, 3], by_cell, forget)
        for step, (whole, into_cell, read, through_state, carried) in reversed(list(enumerate(rows))):
            of_cell.addcmul_(of_state[step + 1], through_state)
            into_cell.mul_(for_each_gate)
            read.mul_(of_state[step + 1])
            of_cell.mul_(carried)
            of_state[step].addmm_(whole, weight)
    return of_states[0].clone(), of_cell, of_gates


def _starting_with(first: Tensor, steps: int) -> Tensor:
    sequence = first.new_empty(steps + 1, *first.shape)
    sequence[0] = first
    return sequence


def _copy(values: Tensor) -> Tensor:
    return values.clone(memory_format=torch.contiguous_format)


def _by_step(*sequences: Tensor) -> list[tuple[Tensor, ...]]:
    return list(zip(*(sequence.unbind() for sequence in sequences), strict=True))


def _register(name: str, function: Callable[..., tuple[Tensor, ...]], outputs: int) -> None:
    """The compiler learns the outputs' shapes by calling the function on meta tensors, which hold no values."""
    arguments = ", ".join(f"Tensor {argument}" for argument in inspect.signature(function).parameters)
    _LIBRARY.define(f"{name}({arguments}) -> ({', '.join(['Tensor'] * outputs)})")
    for backend in ("CPU", "CUDA", "Meta"):
        _LIBRARY.impl(name, function, backend)


_register("gru", _gru_steps, outputs=3)
_register("gru_backward", _gru_steps_back, outputs=2)
_register("lstm", _lstm_steps, outputs=3)
_register("lstm_backward", _lstm_steps_back, outputs=3)
