"""Translates a trainer file of Unity's ML-Agents into a layer of Covey's config."""

from common.config.ml_agents.translation import is_trainer_config, translate

__all__ = ["is_trainer_config", "translate"]
