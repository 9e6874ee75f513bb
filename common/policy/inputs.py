"""The inputs that a policy graph takes."""

from common.config import Config
from common.data.layout import Column, observed_columns
from common.data.spec import EnvSpec


def memory_columns(spec: EnvSpec, state_size: int) -> dict[str, Column]:
    """The graph inputs that carry over from one step to the next."""
    columns = {
        "state": Column((state_size,), "float32"),
        "previous_continuous": Column((spec.continuous,), "float32"),
        "previous_discrete": Column((len(spec.branches),), "int32"),
    }
    return {name: column for name, column in columns.items() if state_size and column.nbytes}


def noise_columns(spec: EnvSpec, candidates: int) -> dict[str, Column]:
    """A graph that chooses among several candidate actions takes the others' noise as `more_`."""
    sizes = {"normal": spec.continuous, "gumbel": sum(spec.branches)}
    sizes |= {f"more_{name}": size * (candidates - 1) for name, size in sizes.items()}
    return {name: Column((size,), "float32") for name, size in sizes.items() if size}


def input_columns(config: Config, spec: EnvSpec) -> dict[str, Column]:
    """Every input of the policy graph."""
    switches = {"noise_scale": Column((1,), "float32"), "deterministic": Column((1,), "bool")}
    memory, noise = memory_columns(spec, config.network.state_size), noise_columns(spec, config.rnd.candidates)
    return observed_columns(spec) | memory | noise | switches
