"""Decides which actors play the run's environment, from the specs and fingerprints that they declare."""

from collections.abc import Callable, Mapping

import grpc
from pydantic import RootModel

from common.config import Config
from common.data.game import GameSpec
from common.data.spec import EnvSpec
from common.errors import InputError, MessageError, shorten
from common.rpc.handlers import RefusalError
from common.runs.checkpoint import Checkpoint
from common.runs.demonstrations import Contents, check_fit
from evolver.cluster.registry import MAX_NAME, MAX_REPORTED
from evolver.cluster.unity_players import record_package
from evolver.reporting.metrics import Metrics
from evolver.storage.checkpoints import INITIAL, CheckpointStore
from evolver.storage.database import Database
from evolver.storage.state import Process, RunState

_MOST_READINGS = 32
_Fingerprint = RootModel[dict[str, str]]


class Specs:
    """Holds actors to the run's spec. The first actor sets it, and it is final once anything has been trained on it."""

    def __init__(
        self,
        state: RunState,
        config: Config,
        database: Database,
        checkpoints: CheckpointStore,
        metrics: Metrics,
        forget_untrained: Callable[[], None],
        take_game: Callable[[GameSpec], None],
    ) -> None:
        self._state = state
        self._config = config
        self._database = database
        self._checkpoints = checkpoints
        self._metrics = metrics
        self._forget_untrained = forget_untrained
        self._take_game = take_game
        if state.game:
            take_game(state.game)
        self._demonstrations = (
            Contents.read(checkpoints.directory.demonstrations) if config.demonstrations.path else None
        )
        for note in self._demonstrations.notes if self._demonstrations else ():
            metrics.note(note)
        if self._demonstrations and state.offline and not state.spec_json:
            state.spec_json = self._as_initial_weights_read(self._demonstrations.spec).to_json()
            self._announce_readings()
        self._fingerprint = _Fingerprint.model_validate_json(database.document("fingerprint") or "{}").root
        # For each actor that differs from an unused spec: whether one that holds to it has been heard from since.
        self._is_contradicted: dict[str, bool] = {}

    def declare(self, actor: Process, spec: EnvSpec, fingerprint: Mapping[str, str], game: GameSpec | None) -> None:
        """Accepts an actor's spec, with that of its game if it plays one, or refuses it with the differences."""
        state = self._state
        if len(fingerprint) > MAX_REPORTED or any(
            len(name + digest) > MAX_NAME for name, digest in fingerprint.items()
        ):
            raise MessageError(f"a fingerprint may hold {MAX_REPORTED} entries, of up to {MAX_NAME} characters")
        if self._config.is_game != bool(game):
            raise MessageError("an actor declares a game exactly if the run's config is of one")
        self._check_demonstrations(spec)
        if state.spec_json and (differences := self._differences(spec, game)):
            self._give_way_or_refuse(actor, f"its {'; its '.join(differences)}")
        if game and not state.spec_json:
            self._begin_game(game)
        state.spec_json = state.spec_json or self._as_initial_weights_read(spec).to_json()
        if not actor.declared:
            self._compare_code(actor, fingerprint)
            for warning in record_package(state, spec):
                self._metrics.event(warning, actor.id, "warning")
        actor.declared = True
        self._announce_readings()

    def hear(self, process: Process) -> None:
        """Notes a heartbeat, which shows that its sender is still there."""
        if process.declared and process.alive:
            self._is_contradicted = dict.fromkeys(self._is_contradicted, True)

    def _announce_readings(self) -> None:
        for reading in self._readings()[:_MOST_READINGS]:
            self._metrics.note(reading)

    def _check_demonstrations(self, spec: EnvSpec) -> None:
        try:
            if self._demonstrations:
                check_fit(self._demonstrations.spec, spec, self._demonstrations.first_episode)
        except InputError as error:
            raise RefusalError(grpc.StatusCode.FAILED_PRECONDITION, f"demonstrations.path: {error}") from error

    def _differences(self, spec: EnvSpec, game: GameSpec | None) -> list[str]:
        if game and self._state.game:
            return self._state.game.differences(game)
        if bool(game) != bool(self._state.game):
            return ["agents are shared out among policies in only one of the run's environment and this"]
        return EnvSpec.from_json(self._state.spec_json).for_environment(self._config, spec).differences(spec)

    def _readings(self) -> list[str]:
        if (game := self._state.game) is None:
            hidden = [f"only the critic sees {name}" for name in self._config.needs.privileged]
            spec = EnvSpec.from_json(self._state.spec_json)
            settled = f"network.layer_norm is {str(spec.has_layer_norm(self._config)).lower()} for these spaces"
            return spec.readings() + hidden + ([settled] if self._config.network.layer_norm == "auto" else [])
        readings = game.readings(self._config)
        if (members := game.members(self._config)) > 1:
            readings.append(f"the run has {members} members, and each needs a learner")
        for name in game.trained:
            prefix = f"{name}: " if len(game.trained) > 1 else ""
            readings += [prefix + text for text in game.policies[name].spec.readings()]
        return readings

    def _begin_game(self, game: GameSpec) -> None:
        first = game.trained[0]
        game = game.with_specs({first: self._as_initial_weights_read(game.policies[first].spec)})
        try:
            self._take_game(game)
        except InputError as error:
            raise RefusalError(grpc.StatusCode.FAILED_PRECONDITION, str(error)) from error
        self._state.game_json = game.to_json()
        self._state.spec_json = self._state.spec_json_of(first)

    def _give_way_or_refuse(self, actor: Process, differences: str) -> None:
        """Forgets a spec that nothing was stored for and that no live actor holds to, since a stale worker set it."""
        state = self._state
        self._is_contradicted = {key: heard for key, heard in self._is_contradicted.items() if key in state.processes}
        is_held = bool(self._holders(actor))
        if (
            state.env_steps
            or state.updates
            or state.offline
            or (is_held and self._is_contradicted.get(actor.incarnation))
        ):
            raise RefusalError(grpc.StatusCode.FAILED_PRECONDITION, differences)
        if is_held:  # its lease may only not have ended yet, so the caller tries again
            self._is_contradicted.setdefault(actor.incarnation, False)
            raise RefusalError(grpc.StatusCode.UNAVAILABLE, "another actor has declared a different environment")
        text = f"its environment replaces an earlier actor's, of which no step was stored: {differences}"
        self._metrics.event(shorten(text, 2000), actor.id, "warning")
        state.spec_json = ""
        state.game_json = ""
        self._fingerprint = {}
        self._is_contradicted = {}
        for process in state.processes.values():
            if process.declared:
                process.declared = False
                process.member = None
        self._forget_untrained()

    def _compare_code(self, actor: Process, fingerprint: Mapping[str, str]) -> None:
        """Only the modules that both have imported can be compared. With no other actor, this one's code counts."""
        known = self._fingerprint
        holders = self._holders(actor)
        if differing := sorted(name for name, digest in fingerprint.items() if known.get(name, digest) != digest):
            others = "the other actors'" if holders else "that of the run's earlier actors"
            text = f"its environment's code differs from {others}, in {shorten(', '.join(differing), 200)}"
            self._metrics.event(f"{text}; its steps and scores are used all the same", actor.id, "warning")
        if fingerprint and not (holders and known):
            self._fingerprint = dict(fingerprint)
            self._database.put_document("fingerprint", _Fingerprint(self._fingerprint))

    def _holders(self, besides: Process) -> list[Process]:
        return [actor for actor in self._state.live("actor") if actor.declared and actor is not besides]

    def _as_initial_weights_read(self, spec: EnvSpec) -> EnvSpec:
        """A run that starts from a checkpoint must read observations as that did, unless the user has said how."""
        if path := self._checkpoints.path(INITIAL):
            initial = Checkpoint.read(path, with_state=False).description
            choices = [getattr(config.env, "observations", None) for config in (initial.config, self._config)]
            observation = initial.spec.for_environment(initial.config, spec).observation
            if observation.fits(spec.observation) and choices[1] in (choices[0], {}):
                return EnvSpec.model_validate(spec.model_dump() | {"observation": observation})
        return spec
