"""The inputs that a policy graph takes."""

from common.config import Config
from common.data.layout import Column, observed_columns
from common.data.spec import EnvSpec


def memory_columns(spec: EnvSpec, state_size: int) -> dict[str, Column]:
    """Returns the inputs that a recurrent policy carries from one step to the next: its state and last action."""
    if not state_size:
        return {}
    columns = {
        "state": Column((state_size,), "float32"),
        "previous_continuous": Column((spec.continuous,), "float32"),
        "previous_discrete": Column((len(spec.branches),), "int32"),
    }
    return {name: column for name, column in columns.items() if column.nbytes}


def noise_columns(spec: EnvSpec, candidates: int) -> dict[str, Column]:
    """Returns the noise inputs: `normal` for continuous actions, and `gumbel` for discrete ones.

    A graph that chooses among several candidate actions takes the other candidates' noise as `more_normal` and
    `more_gumbel`.
    """
    sizes = {"normal": spec.continuous, "gumbel": sum(spec.branches)}
    sizes |= {f"more_{name}": size * (candidates - 1) for name, size in sizes.items()}
    return {name: Column((size,), "float32") for name, size in sizes.items() if size}


def input_columns(config: Config, spec: EnvSpec) -> dict[str, Column]:
    """Returns every input of the policy graph."""
    switches = {"noise_scale": Column((1,), "float32"), "deterministic": Column((1,), "bool")}
    memory = memory_columns(spec, config.network.state_size)
    noise = noise_columns(spec, config.rnd.candidates)
    return observed_columns(spec.for_acting(config)) | memory | noise | switches
