"""Translates a behaviour's `behavioral_cloning` and its `gail` reward signal."""

from common.config.ml_agents.reading import Reader, Settings


def imitation_settings(behaviour: Reader, is_alone: bool, has_reward: bool) -> Settings:
    """Gives Covey's keys for learning from demonstrations, which only a behaviour that trains alone can.

    `has_reward` says whether the behaviour also learns from the scene's own reward.
    """
    signals = behaviour.section("reward_signals")
    if not is_alone:
        for setting in (behaviour.get("behavioral_cloning"), signals.get("gail")):
            if setting.is_given:
                behaviour.file.remark(setting, "a game cannot learn from demonstrations, so it trains without them")
        return {}
    cloning, gail = behaviour.section("behavioral_cloning"), signals.section("gail")
    paths = [section.get("demo_path") for section in (cloning, gail) if section.whole.is_given]
    if not paths:
        return {}
    for path in paths:
        if not isinstance(path.value, str):
            raise behaviour.file.error(path.path, "must be the path of a .demo file, or of a folder of them")
    settings = {"demonstrations.path": paths[0].becomes(list(dict.fromkeys(path.value for path in paths)))}
    if cloning.whole.is_given:
        steps = cloning.whole_number("steps", 0, least=0)
        settings["demonstrations.cloning_until"] = steps.becomes(max(2, steps.value) if steps.value else "never")
        settings["demonstrations.cloning_weight"] = cloning.number("strength", 1)
        cloning.without_twin("samples_per_update", "num_epoch", "batch_size")
        behaviour.file.remark(
            cloning.whole,
            "cloning is a term of the policy's loss, and strength becomes its weight, so it may need tuning",
        )
    if gail.whole.is_given:
        settings["gail.strength"] = gail.number("strength", 1)
        settings["gail.learning_rate"] = gail.number("learning_rate", 3e-4)
        settings["gail.use_actions"] = gail.flag("use_actions", False)
        settings["gail.reward_weight"] = gail.whole.becomes(float(has_reward))
        gail.without_twin("gamma", "network_settings", "encoding_size")
        gail.without_twin("use_vail", unless=False)
    return settings
