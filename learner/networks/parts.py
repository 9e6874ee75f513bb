"""Builds each part of a network: from the user's `network.file` if it supplies that part, or else the default."""

import inspect
import math
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn

from common.config.sections import NetworkConfig
from common.errors import InputError, suggest
from common.process.user_modules import describe_error
from learner.networks.decoders import ImageDecoder
from learner.networks.encoders import Encoder
from learner.networks.layers import Ensemble, StackedMlp, mlp
from learner.networks.memory import Memory

_AUXILIARY_PARTS = ("rnd", "curiosity", "transition", "reward", "decoder", "projector", "augmentation", "discriminator")
_PARTS = ("encoder", "memory", "policy", "critic", *_AUXILIARY_PARTS)
_ROWS = 2  # in the dummy inputs


class Parts:
    """Builds networks as the `network` section describes them, and checks the shapes of those that a user supplies."""

    def __init__(self, config: NetworkConfig, network_file: ModuleType | None = None) -> None:
        self._config = config
        self._file = file = network_file.__file__ if network_file else None
        self._makers = _makers(network_file) if network_file else {}
        named = {name for make in self._makers.values() for name in inspect.signature(make).parameters}
        unknown = min(config.arguments.keys() - named, default=None)
        if unknown is not None:
            advice = suggest(unknown, sorted(named))
            raise InputError(f"network.arguments: no part in {file} takes {unknown!r}; {advice}")
        if "memory" in self._makers and not config.state_size:
            raise InputError(f"{file} supplies a memory, so set network.memory to gru or lstm, which sizes its state")

    def encoder(self, shapes: Mapping[str, tuple[int, ...]]) -> tuple[nn.Module, int]:
        """Builds the encoder, and says how many features it gives."""
        try:
            encoder = self._supplied("encoder", dict(shapes)) or Encoder(shapes, self._config.cnn)
        except ValueError as error:
            raise InputError(f"network.cnn: {error}") from None
        features = self._try("encoder", encoder, {name: torch.zeros(_ROWS, *shape) for name, shape in shapes.items()})
        return encoder, self._expect("encoder", features, _ROWS, None)

    def critic_encoder(self, shapes: Mapping[str, tuple[int, ...]]) -> tuple[nn.Module, int]:
        """Builds the encoder of what only the critic sees. A user's encoder is written for other parts."""
        return Parts(self._config.model_copy(update={"arguments": {}})).encoder(shapes)

    def memory(self, inputs: int) -> tuple[nn.Module, int]:
        """Builds the memory, and says how many features it gives."""
        size = self._config.state_size
        memory = self._supplied("memory", inputs, size) or Memory(inputs, size, self._config.memory)
        result = self._try("memory", memory, torch.zeros(_ROWS, 3, inputs), torch.zeros(_ROWS, size))
        if not isinstance(result, tuple) or len(result) != 2:
            raise InputError(f"the memory in {self._file} must return (outputs, state)")
        self._expect("memory's state", result[1], _ROWS, size)
        return memory, self._expect("memory", result[0], _ROWS, 3, None)

    def policy(self, inputs: int, outputs: int) -> nn.Module:
        """Builds a policy network, from [N, inputs] to [N, outputs]."""
        return self.model("policy", inputs, outputs)

    def model(self, part: str, inputs: int, outputs: int) -> nn.Module:
        """Builds the network that `make_<part>` supplies, or else an MLP, from [N, inputs] to [N, outputs]."""
        if part in self._makers:
            return self._head(part, inputs, outputs)
        return mlp(inputs, self._config.hidden, outputs, activation=self._config.activation)

    def decoder(self, features: int, shape: tuple[int, ...]) -> nn.Module:
        """Builds a network from [N, features] to [N, *shape]."""
        if (decoder := self._supplied("decoder", features, shape)) is not None:
            self._expect("decoder", self._try("decoder", decoder, torch.zeros(_ROWS, features)), _ROWS, *shape)
            return decoder
        if len(shape) == 3:
            return ImageDecoder(features, shape)
        flat = mlp(features, self._config.hidden, math.prod(shape), activation=self._config.activation)
        return nn.Sequential(flat, nn.Unflatten(1, shape))

    def augmentation(self, shape: tuple[int, ...]) -> nn.Module | None:
        """Builds the user's augmentation for images of this shape, if there is one."""
        if (augment := self._supplied("augmentation", shape)) is not None:
            self._expect("augmentation", self._try("augmentation", augment, torch.zeros(_ROWS, *shape)), _ROWS, *shape)
        return augment

    def critics(self, count: int, inputs: int, outputs: int) -> nn.Module:
        """Builds an ensemble of networks, from [N, inputs] to [count, N, outputs]."""
        if "critic" in self._makers:
            return Ensemble(count, lambda: self._head("critic", inputs, outputs))
        config = self._config
        assert config.layer_norm != "auto", "the spec settles it"
        # While nearly all rewards are zero, ReLU units switch off for good, unless layer norm keeps them centred.
        leaks = config.leaky_critics and config.activation == "relu" and not config.layer_norm
        activation = "leaky_relu" if leaks else config.activation
        return StackedMlp(count, inputs, config.hidden, outputs, config.layer_norm, activation)

    def _head(self, part: str, inputs: int, outputs: int) -> nn.Module:
        head = self._supplied(part, inputs, outputs)
        assert head is not None
        self._expect(part, self._try(part, head, torch.zeros(_ROWS, inputs)), _ROWS, outputs)
        return head

    def _supplied(self, part: str, *sizes: object) -> nn.Module | None:
        if (make := self._makers.get(part)) is None:
            return None
        named = inspect.signature(make).parameters
        try:
            module = make(*sizes, **{name: value for name, value in self._config.arguments.items() if name in named})
        except Exception as error:
            raise InputError(f"cannot build the {part} in {self._file}: {describe_error(error)}") from error
        if not isinstance(module, nn.Module):
            raise InputError(f"make_{part} in {self._file} must return a torch.nn.Module, not {type(module).__name__}")
        return module

    def _try(self, part: str, module: nn.Module, *inputs: object) -> Any:
        try:
            with torch.no_grad():
                return module.eval()(*inputs)
        except Exception as error:
            raise InputError(f"the {part} in {self._file} fails on its input: {describe_error(error)}") from error
        finally:
            module.train()

    def _expect(self, part: str, output: object, *shape: int | None) -> int:
        """Checks an output's shape, in which None is any size, and returns its last size."""
        found = list(output.shape) if isinstance(output, Tensor) else []
        if len(found) != len(shape) or any(
            size not in (None, actual) for size, actual in zip(shape, found, strict=True)
        ):
            wanted = ", ".join("features" if size is None else str(size) for size in shape)
            raise InputError(
                f"the {part} in {self._file} must give [{wanted}], but gives {found or type(output).__name__}"
            )
        return found[-1]


def _makers(module: ModuleType) -> dict[str, Callable[..., object]]:
    found = {part: getattr(module, f"make_{part}", None) for part in _PARTS}
    makers = {part: make for part, make in found.items() if callable(make)}
    if not makers:
        raise InputError(f"{module.__file__} defines none of {', '.join(f'make_{part}' for part in _PARTS)}")
    return makers
