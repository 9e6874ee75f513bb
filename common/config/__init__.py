"""A run's config: its schema, and how files, presets and overrides are layered into one."""

from common.config.schema import Config

__all__ = ["Config"]
