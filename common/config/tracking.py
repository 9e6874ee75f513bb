"""The `tracking` section, which names the experiment trackers that follow a run."""

from common.config.values import Section


class TrackingConfig(Section):
    """The `tracking` section."""
