"""Starts any algorithm from the weights of `bc`. It takes the normalisers, the trunk and the policy."""

import numpy as np

from common.data.codec import Array, Columns
from common.errors import InputError
from learner.algorithms.base import Algorithm
from learner.networks.critics import CategoricalCritics, Critics
from learner.update.engine import FRESH_CRITICS, Engine

_SHARED = ("networks/inputs.", "networks/trunk.")
_CLONED_POLICY = "networks/policy.network."
# An algorithm without a policy network starts with the clone's logits, times this, as its choices' advantages.
_PREFERENCE = 0.05


def state_from_clone(engine: Engine, clone: Columns) -> Columns:
    """Gives the engine's own state, with the policy of a state of `bc`. Target networks get the same weights."""
    state = {name: array for name, array in engine.state().items() if not name.startswith(_SHARED)}
    policy = {name.removeprefix(_CLONED_POLICY): it for name, it in clone.items() if name.startswith(_CLONED_POLICY)}
    algorithm = engine.algorithm
    taken = {name: array for name, array in clone.items() if name.startswith(_SHARED)}
    taken |= (
        _in_policy(policy, state, algorithm) if hasattr(algorithm, "policy") else _in_critics(policy, state, algorithm)
    )
    targets = {name.replace("networks/", "networks/target_", 1): array for name, array in taken.items()}
    return state | taken | targets | {"untrained": clone["untrained"], FRESH_CRITICS: np.array(True)}


def _in_policy(policy: Columns, state: Columns, algorithm: Algorithm) -> Columns:
    """Finds the same network within the algorithm's `policy`. A deterministic one takes only the Gaussian's mean."""
    last = max(policy)
    prefixes = (
        name.removesuffix(last) for name in state if name.startswith("networks/policy.") and name.endswith(last)
    )
    prefix = next((each for each in prefixes if all(each + name in state for name in policy)), None)
    size = algorithm.spec.continuous
    if prefix is None or sum(name.startswith(prefix) for name in state) != len(policy):
        raise _misfit(algorithm)
    taken = {}
    for name, array in policy.items():
        gives_only_the_mean = array.shape[:1] == (2 * size,) and state[prefix + name].shape[:1] == (size,)
        taken[prefix + name] = array[:size] if gives_only_the_mean else array
    return taken


def _in_critics(policy: Columns, state: Columns, algorithm: Algorithm) -> Columns:
    """Gives every critic the clone's hidden layers, and a last layer that ranks the choices as the clone does."""
    critics = getattr(algorithm, "critics", None)
    is_dueling = "networks/critics.network.advantage.weights.0" in state
    prefix = "networks/critics.network." + ("advantage." if is_dueling else "")
    layers = len(algorithm.config.network.hidden) + 1
    is_usual = all(f"{2 * layer}.weight" in policy and f"{prefix}weights.{layer}" in state for layer in range(layers))
    if not (isinstance(critics, Critics) and is_usual and len(policy) == 2 * layers) or algorithm.spec.continuous:
        raise _misfit(algorithm)
    taken = {}
    for layer in range(layers):
        for kind, array in (
            ("weights", policy[f"{2 * layer}.weight"].T),
            ("biases", policy[f"{2 * layer}.bias"][None]),
        ):
            name = f"{prefix}{kind}.{layer}"
            if layer == layers - 1:
                array = _as_advantages(array, critics, state[name].shape[2], has_base=not is_dueling)
            taken[name] = np.repeat(array[None], len(state[name]), axis=0)
    return taken


def _as_advantages(logits: Array, critics: Critics, outputs: int, has_base: bool) -> Array:
    """Turns a layer's [inputs, choices] into [inputs, outputs], which hold any base, and then each choice's values."""
    logits = np.pad(logits, ((0, 0), (int(has_base), 0)))
    width = outputs // logits.shape[1]
    # A categorical critic's mean rises as probability moves to its higher atoms.
    pattern = np.linspace(-1, 1, width) if isinstance(critics, CategoricalCritics) else np.ones(width)
    return (_PREFERENCE * logits[:, :, None] * pattern).reshape(len(logits), -1).astype(np.float32)


def _misfit(algorithm: Algorithm) -> InputError:
    return InputError(
        f"checkpoint.start_from: the cloned policy does not fit the networks of {algorithm.config.algorithm.name}; "
        "give both runs the same `network` section"
    )
