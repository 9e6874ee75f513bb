"""Unity ML-Agents scenes, in a build or in the editor."""

from actor.environments.unity.schema import rebuild_messages

rebuild_messages()  # before any module here imports them
