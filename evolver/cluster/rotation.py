"""Shares out a game's actors when there are too few for every member. Its members need each other to learn."""

from collections import Counter

from evolver.storage.state import RunState

_SHORTEST_SECONDS = 10
_LONGEST_SECONDS = 600
_EPISODES = 5  # a change-over cuts the matches under way short, so a stint lasts several


def has_too_few_actors(state: RunState) -> bool:
    """Says whether a game's tables must take turns with its actors."""
    actors = sum(actor.declared for actor in state.live("actor"))
    return bool(state.game) and 0 < actors < len({member.table for member in state.training_members()})


class Rotation:
    """Chooses the members that have actors for now. A *stint* is the time until the actors change over."""

    def __init__(self, state: RunState) -> None:
        self._state = state
        self._stint = 0
        self._began_at = state.seconds
        self._first_endings: dict[int, float] = {}  # by member, how long into the stint its first episode ended

    def note_ending(self, member: int) -> None:
        """Notes that a training episode of this member has ended."""
        self._first_endings.setdefault(member, self._state.seconds - self._began_at)

    def members_to_serve(self) -> list[int]:
        """Lists the members among which to spread the actors. No table gets a second before each has one."""
        state = self._state
        actors = sum(actor.declared for actor in state.live("actor"))
        if not (state.game and actors):
            return [member.number for member in state.training_members()]
        seen: Counter[int] = Counter()
        places = {}
        for member in state.training_members():
            places[member.number] = seen[member.table]
            seen[member.table] += 1
        members = sorted(places, key=places.__getitem__)
        if not has_too_few_actors(state):
            return members[:actors]
        self._end_stint_if_due(self._in_stint(members[: len(seen)], actors))
        return self._in_stint(members[: len(seen)], actors)

    def _in_stint(self, members: list[int], actors: int) -> list[int]:
        return [members[(self._stint * actors + place) % len(members)] for place in range(actors)]

    def _end_stint_if_due(self, served: list[int]) -> None:
        episode_seconds = max(self._first_endings.get(member, _LONGEST_SECONDS) for member in served)
        seconds = min(max(_SHORTEST_SECONDS, _EPISODES * episode_seconds), _LONGEST_SECONDS)
        if self._state.seconds >= self._began_at + seconds:
            self._stint += 1
            self._began_at = self._state.seconds
            self._first_endings = {}
