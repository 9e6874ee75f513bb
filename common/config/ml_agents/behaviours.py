"""Translates the keys of one behaviour that say how its policy is trained. Each default here is that of ML-Agents."""

from common.config.ml_agents.imitation import imitation_settings
from common.config.ml_agents.reading import Reader, Setting, Settings

TRAINERS = ("ppo", "sac", "poca")
OLD_FORMAT = (
    "this is the format of ML-Agents before its release 3, which Covey does not read; put each behaviour under "
    "`behaviors`, with trainer_type, hyperparameters and network_settings, as mlagents.trainers.upgrade_config does"
)

_SCHEDULES = ("linear", "constant")
# The first two have the same convolutions as their twins.
_ENCODERS = {
    "simple": "light",
    "nature_cnn": "nature",
    "resnet": "auto",
    "match3": "minatar",
    "fully_connected": "auto",
}
# ML-Agents shuffles single steps, and Covey whole windows, so long ones would leave a minibatch with little variety.
_FEWEST_WINDOWS = 4
_SHORTEST_WINDOW = 8
_LONGEST_WINDOW = 128


def policy_settings(behaviour: Reader, inherits_reward: bool = False, is_alone: bool = False) -> Settings:
    """Gives Covey's keys for a behaviour's algorithm, network and rewards.

    With `inherits_reward` it has the extrinsic signal, even if its `reward_signals` leave that out. `is_alone` says
    that no other behaviour trains, and that there is no self-play.
    """
    if "trainer" in behaviour.names():
        raise behaviour.file.error(behaviour.get("trainer").path, OLD_FORMAT)
    trainer = behaviour.word("trainer_type", "ppo", TRAINERS)
    network, sequence = _network(behaviour.section("network_settings"))
    algorithm = _sac(behaviour, trainer, sequence) if trainer.value == "sac" else _ppo(behaviour, trainer, sequence)
    behaviour.without_twin("summary_freq", "checkpoint_interval", "framework")
    behaviour.without_twin("threaded", "even_checkpoints", unless=False)
    behaviour.without_twin("init_path", advice="checkpoint.start_from takes a run of Covey's")
    signals = behaviour.section("reward_signals")
    is_left_out = signals.whole.is_given and "extrinsic" not in signals.names() and not inherits_reward
    has_reward = not is_left_out and bool(signals.section("extrinsic").number("strength", 1).value)
    imitation = imitation_settings(behaviour, is_alone and trainer.value != "poca", has_reward)
    return algorithm | network | imitation | _rewards(signals, has_reward or "gail.strength" in imitation)


def _network(network: Reader) -> tuple[Settings, Setting | None]:
    """Also gives the length of the sequences that train the memory, if there is one."""
    width = network.whole_number("hidden_units", 128)
    layers = network.whole_number("num_layers", 2, least=0, most=64)
    encoder = network.word("vis_encode_type", "simple", _ENCODERS)
    if encoder.value not in ("simple", "nature_cnn"):
        network.file.remark(encoder, f"Covey has no {encoder.value}, so network.cnn is {_ENCODERS[encoder.value]}")
    network.without_twin("goal_conditioning_type", "conditioning_type", unless="none")
    network.without_twin("deterministic", unless=False)
    memory = network.section("memory")
    settings = {
        "network.hidden": width.becomes([width.value] * max(1, layers.value)),
        "network.normalize": network.flag("normalize", False),
        "network.cnn": encoder.becomes(_ENCODERS[encoder.value]),
        "network.memory": memory.whole.becomes("lstm" if memory.whole.is_given else "none"),
    }
    if not memory.whole.is_given:
        return settings, None
    size = memory.whole_number("memory_size", 128, least=2)
    if size.value % 2:
        raise network.file.error(size.path, "must be even, since it counts both of an LSTM's vectors")
    settings["network.memory_size"] = size.becomes(size.value // 2)
    return settings, memory.whole_number("sequence_length", 64, most=1024)


def _ppo(behaviour: Reader, trainer: Setting, sequence: Setting | None) -> Settings:
    given = behaviour.section("hyperparameters")
    if trainer.value == "poca":
        behaviour.file.remark(
            trainer,
            "poca becomes ppo with algorithm.central_critic, which has no counterfactual baseline, and gives an "
            "agent neither its teammates' own rewards nor those of its group after it has left",
        )
    given.without_twin("shared_critic")
    settings = {
        "algorithm.name": trainer.becomes("ppo"),
        "algorithm.central_critic": trainer.becomes(trainer.value == "poca"),
        "algorithm.learning_rate": given.number("learning_rate", 3e-4),
        "algorithm.rollout_steps": given.whole_number("buffer_size", 10_240),
        "algorithm.epochs": given.whole_number("num_epoch", 3),
        "algorithm.entropy_weight": given.number("beta", 5e-3),
        "algorithm.clip": given.number("epsilon", 0.2),
        "algorithm.trace_lambda": given.number("lambd", 0.95),
    }
    rate = given.word("learning_rate_schedule", "linear", _SCHEDULES)
    settings |= _falling("learning_rate", rate, 0)
    settings |= _falling("entropy_weight", given.word("beta_schedule", rate.value, _SCHEDULES), 1e-5)
    settings |= _falling("clip", given.word("epsilon_schedule", rate.value, _SCHEDULES), 0.1)
    return settings | _windows(behaviour, given.whole_number("batch_size", 1024, least=2, most=131_072), sequence)


def _windows(behaviour: Reader, batch: Setting, sequence: Setting | None) -> Settings:
    """Cuts a minibatch into whole windows, at whose ends returns bootstrap as they do at `time_horizon`."""
    horizon = behaviour.whole_number("time_horizon", 64)
    if sequence:
        _check_sequence(behaviour, sequence, batch)
        window = sequence.becomes(max(2, sequence.value))
        if window.value != sequence.value:
            behaviour.file.remark(sequence, "algorithm.sequence_length is 2, which is the least that ppo takes")
    else:
        room = max(_SHORTEST_WINDOW, batch.value // _FEWEST_WINDOWS)
        longest = max(2, min(horizon.value, batch.value, room, _LONGEST_WINDOW))
        fitting = [length for length in range(max(2, longest // 2), longest + 1) if batch.value % length == 0]
        window = horizon.becomes(max(fitting, default=longest))
    if window.value != horizon.value:
        reason = "the memory's sequence_length" if sequence else "so that a minibatch holds several whole windows"
        behaviour.file.remark(horizon, f"returns bootstrap after {window.value} steps instead, {reason}")
    steps = batch.value - batch.value % window.value
    if steps != batch.value:
        behaviour.file.remark(batch, f"algorithm.minibatch_size is {steps}, which is a whole number of windows")
    return {"algorithm.sequence_length": window, "algorithm.minibatch_size": batch.becomes(steps)}


def _sac(behaviour: Reader, trainer: Setting, sequence: Setting | None) -> Settings:
    given = behaviour.section("hyperparameters")
    batch = given.whole_number("batch_size", 128)
    window = sequence or batch.becomes(1)
    _check_sequence(behaviour, window, batch)
    windows = batch.value // window.value
    capacity = given.whole_number("buffer_size", 50_000)
    first_steps = given.whole_number("buffer_init_steps", 0, least=0)
    least = first_steps if first_steps.value > batch.value else batch  # an update needs a whole batch
    if least.value > capacity.value:
        raise given.file.error(
            least.path, f"is more than buffer_size ({capacity.value}), so learning could never start"
        )
    if first_steps.value:
        given.file.remark(first_steps, "these first steps take random actions, and not the untrained policy's")
    pace = given.number("steps_per_update", 1, least=1e-6)
    given.without_twin("reward_signal_steps_per_update", unless=pace.value)
    given.without_twin("save_replay_buffer", unless=False)
    behaviour.without_twin("time_horizon")
    return {
        "algorithm.name": trainer,
        "algorithm.learning_rate": given.number("learning_rate", 3e-4),
        "algorithm.batch_size": batch.becomes(windows),
        "algorithm.sequence_length": window,
        "algorithm.tau": given.number("tau", 0.005),
        "algorithm.initial_temperature": given.number("init_entcoef", 1),
        "replay.capacity": capacity,
        "replay.min_size": least,
        "replay.samples_per_insert": pace.becomes(windows * window.value / pace.value),
        **_falling("learning_rate", given.word("learning_rate_schedule", "constant", _SCHEDULES), 0),
    }


def _check_sequence(behaviour: Reader, sequence: Setting, batch: Setting) -> None:
    if sequence.value > batch.value:
        raise behaviour.file.error(sequence.path, f"{sequence.value} is more than batch_size ({batch.value})")


def _falling(key: str, schedule: Setting, last: float) -> Settings:
    return {f"schedules.algorithm.{key}": schedule.becomes({"to": last})} if schedule.value == "linear" else {}


def _rewards(signals: Reader, is_as_asked: bool) -> Settings:
    """`is_as_asked` is false if the file switches off the scene's own reward, which only GAIL can do."""
    extrinsic = signals.section("extrinsic")
    gamma = extrinsic.number("gamma", 0.99)
    strength = extrinsic.number("strength", 1)
    if not is_as_asked:
        signals.file.remark(
            signals.whole if strength.value else strength,
            "the scene's own reward cannot be switched off, so it counts in full; env.reward_scale can make it small",
        )
    extrinsic.without_twin("network_settings")
    settings = {"algorithm.gamma": gamma, "env.reward_scale": strength.becomes(strength.value or 1.0)}
    for name, key, rate in (("curiosity", "curiosity.strength", 3e-4), ("rnd", "rnd.bonus", 1e-4)):
        signal = signals.section(name)
        if not signal.whole.is_given:
            continue
        settings[key] = signal.number("strength", 1)
        settings[f"{name}.learning_rate"] = signal.number("learning_rate", rate)
        if name == "curiosity":
            settings["curiosity.model"] = signal.whole.becomes("forward")
        signal.without_twin("gamma", unless=gamma.value)
        signal.without_twin("network_settings", "encoding_size")
        signals.file.remark(
            signal.whole,
            f"strength becomes {key}, which weighs an error relative to the mean error, so it may need tuning; "
            "the bonus shares the discount and the value estimate of the scene's reward",
        )
    return settings
