"""Finds values that are each valid, but cannot work together, or are unlikely to be what was meant."""

from collections.abc import Callable, Iterator

from common.config.algorithms import ALGORITHMS, AlgorithmConfig
from common.config.algorithms.off_policy import OffPolicyConfig
from common.config.changing import schedule_problems, schedule_warnings, search_problems
from common.config.imitation import imitation_problems
from common.config.schema import Config
from common.config.tasks import Range
from common.errors import InputError

# Few people want this many windows in a minibatch, but it is a usual number of steps.
_LOOKS_LIKE_STEPS = 32
# An entropy below this for each dimension leaves a std of under 0.06.
_LOOKS_LIKE_A_TOTAL = -1.5
# Few n-step returns are this long, but it is a usual `n_steps` of PPO.
_LOOKS_LIKE_A_ROLLOUT = 16


def check_consistency(config: Config, origin: str | None = None) -> None:
    """Raises an InputError for the first contradiction. `origin` is the file that the message should name."""
    problem = next(_contradictions(config), None)
    if problem:
        raise InputError(f"{origin}: {problem}" if origin else problem)


def config_warnings(config: Config) -> Iterator[str]:
    """Yields what the user should be told about a config that can nevertheless be trained."""
    common = list(_warnings(config))
    yield from common
    for name in (name for name, policy in config.policies.items() if policy.own_sections):
        yield from (f"policies.{name}: {each}" for each in _warnings(config.for_policy(name)) if each not in common)


def _warnings(config: Config) -> Iterator[str]:
    yield from _rollout_warnings(config) if config.needs.on_policy else _target_warnings(config)
    for section in ("kwargs", "reset_options"):
        for key, value in (getattr(config.env, section, None) or {}).items():
            if isinstance(value, dict) and len(value) == 1 and value.keys() <= Range.model_fields.keys():
                yield f"env.{section}.{key} is passed on as it is; a range is drawn only in a lesson or evaluation.env"
    yield from _lesson_warnings(config)
    if config.deterministic and config.stop.seconds:
        yield "stop.seconds ends a run by the clock, so two deterministic runs may end at different steps"
    yield from schedule_warnings(config)


def _lesson_warnings(config: Config) -> Iterator[str]:
    if config.curriculum and config.curriculum[-1].until:
        yield "the last lesson's `until` is not used, since no lesson follows; to end the run, set stop"
    ends = (lesson.until for lesson in config.curriculum[:-1] if lesson.until)
    least = sum(end.steps or 0 for end in ends if end.return_ is None and end.success_rate is None)
    limit = config.stop.env_steps
    if limit and least >= limit:
        yield f"the last lesson cannot begin before step {least:,}, but the run stops at {limit:,}"


def _rollout_warnings(config: Config) -> Iterator[str]:
    needs, values = config.needs, dict(config.algorithm)
    counts_windows = "minibatch_size" in values and values["minibatch_size"] is None
    if counts_windows and needs.batch_size >= _LOOKS_LIKE_STEPS:
        yield (
            f"algorithm.batch_size counts windows of {needs.window.trained} steps, so a minibatch holds "
            f"{needs.batch_size * needs.window.trained:,} steps, where each actor's rollout has "
            f"{needs.rollout_steps:,}; to give it in steps, set algorithm.minibatch_size instead"
        )
    round_steps = needs.rollout_steps * config.actor.count
    if (values.get("minibatch_size") or 0) > round_steps:
        yield (
            f"algorithm.minibatch_size ({values['minibatch_size']:,}) is more than the {round_steps:,} steps in a "
            f"round of actor.count ({config.actor.count}) actors, so the rest of each minibatch is padding"
        )


def _target_warnings(config: Config) -> Iterator[str]:
    values = dict(config.algorithm)
    lookahead = config.needs.window.lookahead
    if lookahead >= _LOOKS_LIKE_A_ROLLOUT:
        yield (
            f"the algorithm is {config.algorithm.name}, whose n_step ({lookahead}) is the number of rewards in "
            "a target; if it is the length of a rollout, set algorithm.name to ppo or a2c"
        )
    if config.is_offline and config.replay.sampler != "uniform" and not config.needs.priority_discount:
        yield "replay.sampler is not used, since demonstrations are drawn evenly"
    if config.replay.recency and config.replay.sampler != "uniform":
        yield f"replay.recency is not used, since replay.sampler is {config.replay.sampler}"
    tau, target_every = values.get("tau"), values.get("target_every")
    if target_every == 1 or (target_every is None and tau == 1):
        yield (
            "the target networks are copied whole at every update, so they do not lag; set algorithm.target_every "
            "above 1, or leave it out and set algorithm.tau under 1"
        )
    elif target_every and tau not in (1, OffPolicyConfig.model_fields["tau"].default):
        yield f"algorithm.tau ({tau:g}) is not used, since algorithm.target_every copies the target networks whole"
    target_entropy = values.get("target_entropy") if "initial_temperature" in values else None
    if target_entropy is not None and target_entropy < _LOOKS_LIKE_A_TOTAL:
        yield (
            f"algorithm.target_entropy ({target_entropy:g}) is for each dimension of the action; if it is a total, "
            "as in other libraries, divide it by the number of dimensions"
        )


def _contradictions(config: Config) -> Iterator[str]:
    yield from imitation_problems(config)
    yield from search_problems(config)
    yield from schedule_problems(config)
    if config.deterministic:
        yield from _in_lock_step(config)
    yield from _on_policy(config) if config.needs.on_policy else _in_replay(config)
    yield from _in_noise(config)
    yield from _in_tasks(config)
    yield from _in_instances(config)
    yield from _in_evaluation(config)
    yield from _in_game(config)
    if config.network.arguments and config.network.file is None:
        yield "network.arguments needs network.file"
    if config.views.q_agreement and not config.views.is_on:
        yield "views.q_agreement needs views.method: atc or byol"


def _in_lock_step(config: Config) -> Iterator[str]:
    """Each of these depends on which process is faster."""
    if config.evolution.population > 1:
        yield "deterministic trains one member, so evolution.population must be 1"
    if config.actor.inference == "central":
        yield "deterministic needs actor.inference: local, since central inference batches calls as they arrive"
    if config.env.abilities.real_time:
        yield "deterministic makes actors wait, so it cannot be used with env.real_time"
    if config.needs.overlaps:
        yield "deterministic collects and trains in turns, so it cannot be used with algorithm.overlap"
    if config.replay.samples_per_insert is None and not config.needs.on_policy:
        yield "deterministic needs replay.samples_per_insert, which fixes the updates for each step"


def _in_tasks(config: Config) -> Iterator[str]:
    tasks = []
    for number, lesson in enumerate(config.curriculum):
        if lesson.until is None and number < config.last_lesson:
            yield f"curriculum: lesson {number + 1} needs an `until`, or the next would never begin"
        try:
            tasks.append(config.training_task(number))
        except ValueError as error:
            yield f"curriculum: lesson {number + 1}: {error}"
    try:
        tasks = [*(tasks or [config.training_task()]), config.evaluation_task()]
    except ValueError as error:
        yield f"evaluation.env: {error}"
    # A Unity player keeps a parameter until it is sent another value.
    parameters = [set(getattr(task.env, "parameters", ())) for task in tasks]
    if sometimes := set.union(*parameters) - set.intersection(*parameters):
        yield f"the parameter {min(sometimes)} is set in only some lessons or evaluations; add it to env.parameters"


def _in_instances(config: Config) -> Iterator[str]:
    abilities = config.env.abilities
    counts = {
        "env.copies": (config.env.copies, abilities.admits_one_copy),
        "actor.count": (config.actor.count, abilities.admits_one_actor),
        "evolution.population": (config.evolution.tables, abilities.admits_one_actor),
    }
    for key, (count, must_be_one) in counts.items():
        if must_be_one and count > 1:
            yield f"env.one_instance makes exactly one, so {key} cannot be {count}"
    if abilities.real_time and config.actor.inference == "central":
        yield "env.real_time needs actor.inference: local, since a call to the learner may stall an episode"


def _in_evaluation(config: Config) -> Iterator[str]:
    evaluation = config.evaluation
    if evaluation.best_is == "lowest" and not evaluation.best_by.startswith("env/"):
        yield "evaluation.best_is: lowest needs a metric in evaluation.best_by, such as env/cost"
    needing_scores = {"stop.return": config.stop.return_ is not None, "evolution": config.evolution.method != "none"}
    for key, is_set in needing_scores.items():
        if is_set and not evaluation.episodes:
            yield f"{key} needs evaluations, but evaluation.episodes is 0"


def _in_game(config: Config) -> Iterator[str]:
    has_league = config.self_play.enabled
    needing_agents = {
        "policies": config.policies,
        "self_play": has_league,
        "algorithm.central_critic": config.needs.central_critic,
    }
    for key in (key for key, is_set in needing_agents.items() if is_set):
        if not config.env.abilities.has_named_agents:
            for_one = ", or for one agent use algorithm.privileged" if key.startswith("algorithm") else ""
            yield f"{key} needs several agents; set env.kind to pettingzoo or unity{for_one}"
        if getattr(config.env, "behavior", None) or getattr(config.env, "others", None):
            yield f"{key} cannot be used with env.behavior or env.others; give the other behaviours players in policies"
    if len({name.lower() for name in config.policies}) < len(config.policies):
        yield "policies: two names differ only in their capitals, which some file systems cannot tell apart"
    if config.stop.rating is not None and not has_league:
        yield "stop.rating needs self_play"
    if not has_league and any(policy.anchors for policy in config.policies.values()):
        yield "policies: anchors need self_play; to have some agents always played by one, give it as their player"
    if config.is_game and config.actor.pipeline == "always":
        yield "actor.pipeline is always, but a game cannot be opened twice; set it to auto"
    if not has_league:
        return
    if config.stop.return_ is not None:
        yield "in self-play the return depends on the opponent, so stop.return says nothing; use stop.rating"
    if config.evaluation.best_by != "return":
        yield "self_play chooses the best by its rating, so leave out evaluation.best_by"
    if config.evaluation.episodes < 2:
        yield "self_play rates its snapshots in evaluations, so evaluation.episodes must be at least 2"
    if config.deterministic:
        yield "deterministic cannot be used with self_play, whose opponents depend on which process is faster"


def _in_replay(config: Config) -> Iterator[str]:
    replay, window = config.replay, config.needs.window
    if config.evolution.share_replay and not config.can_share_replay:
        yield (
            "evolution.share_replay needs replay.sampler: uniform and network.memory: none, "
            "since priorities and recurrent states belong to one network"
        )
    if replay.capacity is not None and replay.min_size > replay.capacity:
        yield (
            f"replay.min_size ({replay.min_size}) is more than replay.capacity ({replay.capacity}), "
            "so learning could never start"
        )
    if replay.capacity is not None and replay.capacity < config.least_capacity:
        yield (
            f"replay.capacity ({replay.capacity}) cannot hold a window from each of env.copies "
            f"({config.env.copies}): it needs at least {config.least_capacity}"
        )
    if config.network.memory == "none" and (window.burn_in or replay.refresh_states):
        yield "algorithm.burn_in and replay.refresh_states need network.memory: gru or lstm"
    if replay.refresh_states and window.burn_in > window.trained:
        yield "replay.refresh_states needs algorithm.burn_in to be at most algorithm.sequence_length"


def _on_policy(config: Config) -> Iterator[str]:
    needing_replay = {
        "replay.sampler": config.replay.sampler != "uniform",
        "replay.refresh_states": config.replay.refresh_states,
        "replay.start_from": config.replay.start_from,
        "replay.hindsight": config.replay.hindsight,
        "evolution.share_replay": config.evolution.share_replay,
    }
    advice = _use_one_of(lambda kind: issubclass(kind, OffPolicyConfig))
    for key, is_set in needing_replay.items():
        if is_set:
            yield f"{config.algorithm.name} reads each step once, so it cannot take {key}; {advice}"
    if config.views.q_agreement:
        yield f"{config.algorithm.name} has no critics, so it cannot take views.q_agreement; {advice}"


def _in_noise(config: Config) -> Iterator[str]:
    actor, algorithm, needs = config.actor, config.algorithm, config.needs
    if actor.lowest_noise is not None and actor.lowest_noise > (actor.noise or 0):
        yield f"actor.lowest_noise ({actor.lowest_noise}) is above actor.noise ({actor.noise})"
    independent = "set actor.noise_correlation to 0"
    if actor.noise_correlation and needs.log_probs:
        yield f"{algorithm.name} needs each action's probability, so its noise must be independent; {independent}"
    if config.rnd.candidates > 1 and needs.log_probs:
        yield f"{algorithm.name} needs each action's probability, which rnd.candidates hides; use rnd.bonus"
    if needs.table == "rounds" and needs.log_probs and (actor.noise or "actor.noise" in config.evolution.search):
        yield f"{algorithm.name} explores by algorithm.entropy_weight; set actor.noise to 0, or use impala"
    if actor.noise_kind == "ou" and not algorithm.deterministic:
        yield f"actor.noise_kind: ou is for deterministic policies; {_use_one_of(lambda kind: kind.deterministic)}"
    if actor.noise_kind == "ou" and actor.noise_correlation:
        yield f"ou noise is correlated by actor.ou_theta, so {independent}"


def _use_one_of(is_able: Callable[[type[AlgorithmConfig]], bool]) -> str:
    return "use " + " or ".join(name for name, kind in ALGORITHMS.items() if is_able(kind))
