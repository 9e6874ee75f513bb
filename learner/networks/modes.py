"""Finds and switches the layers that behave differently in training, such as batch norm and dropout."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from torch import nn

_ALWAYS_THE_SAME = (
    *(nn.Sequential, nn.ModuleList, nn.ModuleDict, nn.ParameterList, nn.ParameterDict, nn.Identity),
    *(nn.Linear, nn.Conv1d, nn.Conv2d, nn.ConvTranspose2d, nn.LayerNorm, nn.Flatten, nn.Unflatten),
    *(nn.ReLU, nn.Tanh, nn.ELU, nn.GELU, nn.SiLU, nn.LeakyReLU),
)


def mode_dependent(network: nn.Module) -> list[nn.Module]:
    """Gives the modules in a network that may read `training`. Covey's own networks have none, so they pay nothing."""
    return [module for module in network.modules() if _may_depend_on_mode(module)]


@contextmanager
def in_mode(modules: Iterable[nn.Module], training: bool) -> Iterator[None]:
    """Puts these modules, though not their children, in training or evaluation mode for a while."""
    switched = [module for module in modules if module.training != training]
    for module in switched:
        module.training = training
    try:
        yield
    finally:
        for module in switched:
            module.training = not training


def _may_depend_on_mode(module: nn.Module) -> bool:
    if isinstance(module, nn.RNNBase):
        return module.dropout > 0  # the others must stay in training mode, or cuDNN gives no gradients
    return not (type(module) in _ALWAYS_THE_SAME or type(module).__module__.startswith("learner."))
