"""Translates what holds for the whole run: the players, the limit on steps, checkpoints and self-play."""

from collections.abc import Sequence

from common.config.ml_agents.reading import Reader, Setting, Settings

_FEWEST_SNAPSHOTS = 2
_MOST_SNAPSHOTS = 256


def player_settings(root: Reader) -> Settings:
    """Gives Covey's keys for `env_settings` and `engine_settings`."""
    env = root.section("env_settings")
    engine = root.section("engine_settings")
    width = engine.whole_number("width", 84, most=16_384)
    height = engine.whole_number("height", 84, most=16_384)
    no_graphics = engine.flag("no_graphics", False)
    timeout = env.number("timeout_wait", 60)
    settings = {
        "env.kind": root.whole.becomes("unity"),
        "env.copies": env.whole_number("num_envs", 1),
        "env.areas": env.whole_number("num_areas", 1),
        "env.start_timeout": timeout,
        "env.step_timeout": timeout,
        "env.resolution": width.becomes([width.value, height.value]),
        "env.time_scale": engine.number("time_scale", 20),
        "env.graphics": no_graphics.becomes(not no_graphics.value),
    }
    optional = {"env.path": env.get("env_path"), "env.args": env.get("env_args")}
    settings |= {key: setting for key, setting in optional.items() if setting.is_given}
    seed = env.whole_number("seed", -1, least=-1)
    if seed.value >= 0:
        settings["seed"] = seed
    elif seed.is_given:
        root.file.remark(seed, "Covey draws no seed at random, so it is 0 unless you give --seed")
    env.without_twin("base_port", "max_lifetime_restarts", "restarts_rate_limit_n", "restarts_rate_limit_period_s")
    engine.without_twin("quality_level")
    engine.without_twin("target_frame_rate", unless=-1)
    engine.without_twin("capture_frame_rate", unless=60)
    engine.without_twin("no_graphics_monitor", unless=False)
    return settings


def list_command_options(root: Reader) -> None:
    """Lists the keys whose twins are options of a command, and no part of a config."""
    checkpoints = root.section("checkpoint_settings")
    checkpoints.without_twin("run_id", "results_dir", advice="there is --run-dir")
    checkpoints.without_twin("resume", "load_model", unless=False, advice="there is --resume")
    checkpoints.without_twin("inference", unless=False, advice="there is `covey eval --render`")
    checkpoints.without_twin("initialize_from", advice="checkpoint.start_from takes a run of Covey's")
    checkpoints.without_twin("force", "train_model", unless=False)
    root.section("torch_settings").without_twin("device", advice="there is --device")
    root.without_twin("debug", unless=False)


def limit_settings(behaviours: Sequence[Reader], trains_others: bool) -> Settings:
    """Gives the limit on steps, which counts those of all policies together, and the checkpoints to keep."""
    limits = [behaviour.whole_number("max_steps", 500_000) for behaviour in behaviours]
    total = sum(limit.value for limit in limits)
    if len(limits) > 1 or trains_others:
        for limit in limits:
            behaviours[0].file.remark(
                limit, f"all behaviours train, and their schedules run, until they have taken {total:,} steps together"
            )
    kept = [behaviour.whole_number("keep_checkpoints", 5) for behaviour in behaviours]
    return {"stop.env_steps": limits[0].becomes(total), "checkpoint.keep": _highest(behaviours[0], kept)}


def league_settings(behaviours: Sequence[Reader]) -> Settings:
    """Gives one league for all the behaviours, if any has `self_play`."""
    sections = [behaviour.section("self_play") for behaviour in behaviours]
    leagues = [section for section in sections if section.whole.is_given]
    if not leagues:
        return {}
    first = leagues[0]
    for league in leagues:
        league.without_twin("team_change", "swap_steps", "initial_elo")
        first.file.remark(
            league.whole,
            "this becomes Covey's league, in which all teams learn at once, each match draws its opponent, the pool "
            "keeps old snapshots as well as recent ones, and each snapshot comes with an evaluation",
        )
        if len(leagues) < len(sections):
            first.file.remark(league.whole, "the league includes the behaviours that have no self_play")
    window = _highest(first, [league.whole_number("window", 10) for league in leagues])
    keep = min(max(window.value, _FEWEST_SNAPSHOTS), _MOST_SNAPSHOTS)
    if keep != window.value:
        first.file.remark(window, f"self_play.keep is {keep}, the nearest that it can be")
    shares = [league.number("play_against_latest_model_ratio", 0.5, most=1) for league in leagues]
    between = _highest(first, [league.whole_number("save_steps", 20_000) for league in leagues])
    return {
        "self_play.enabled": first.whole.becomes(True),
        "self_play.keep": window.becomes(keep),
        "self_play.latest_share": _highest(first, shares),
        "evaluation.every_steps": between.becomes(between.value * len(behaviours)),  # it counts every policy's steps
    }


def _highest(section: Reader, settings: Sequence[Setting]) -> Setting:
    highest = max(settings, key=lambda setting: setting.value)
    if any(setting.value != highest.value for setting in settings):
        for setting in settings:
            section.file.remark(setting, f"all behaviours share one value, so each has the highest, {highest.value:g}")
    return highest
