"""The whole config: its sections, and the defaults that depend on several of them."""

import math
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, SerializeAsAny, ValidationInfo, field_validator, model_validator

from common.config import older_workers
from common.config.algorithms import AlgorithmConfig, DeclaredConfig, SacConfig, Setup, algorithm_class
from common.config.auxiliaries import (
    AUXILIARIES,
    AuxiliaryConfig,
    CuriosityConfig,
    GailConfig,
    PredictionConfig,
    RndConfig,
    ViewsConfig,
)
from common.config.curriculum import MAX_LESSONS, Lesson
from common.config.default_search import DEFAULT_KEYS, FOR_ANY_ALGORITHM, default_search
from common.config.demonstrations import CLONING_WEIGHT, DemonstrationsConfig
from common.config.environments import NO_ENVIRONMENT, AnyEnvironment
from common.config.evolution import EvolutionConfig
from common.config.keys import Keys
from common.config.policies import OWN_SECTIONS, Policies, PolicyConfig, SelfPlayConfig
from common.config.schedules import Schedule, Schedules
from common.config.sections import (
    ActorConfig,
    CheckpointConfig,
    EvaluationConfig,
    LearnerConfig,
    NetworkConfig,
    ReplayConfig,
    StopConfig,
)
from common.config.tasks import Task
from common.config.tracking import TrackingConfig
from common.config.values import OneOrMany, Section, Whole
from common.data.needs import DataNeeds

_IN_REWARD_UNITS = ("v_min", "clip_q", "temperature")
_STEPS_OF_FALLING_NOISE = 100_000  # for a run without a limit; it is a tenth of the default one


class Config(Section):
    """Everything that describes a run. `common.config.loading` builds one from files and overrides."""

    env: AnyEnvironment
    """The task. An offline run needs one only to be evaluated."""
    algorithm: SerializeAsAny[AlgorithmConfig] = Field(default_factory=SacConfig)
    """What learns it."""
    effort: Literal["fast", "balanced", "thorough", "legacy"] = "balanced"
    """Chooses defaults that trade time for steps: `fast`, `balanced` or `thorough`. `legacy` has release 0.1's."""
    network: NetworkConfig = Field(default_factory=NetworkConfig)
    """The networks."""
    rnd: RndConfig = Field(default_factory=RndConfig)
    """Exploration by random network distillation."""
    curiosity: CuriosityConfig = Field(default_factory=CuriosityConfig)
    """Exploration by the error of a model of the dynamics."""
    prediction: PredictionConfig = Field(default_factory=PredictionConfig)
    """Models that train the encoder and memory."""
    views: ViewsConfig = Field(default_factory=ViewsConfig)
    """Losses on augmented images that train the encoder."""
    demonstrations: DemonstrationsConfig = Field(default_factory=DemonstrationsConfig)
    """Recorded episodes to learn from, alone or beside the actors' own."""
    gail: GailConfig = Field(default_factory=GailConfig)
    """A reward for acting like the demonstrations, for a task that has none."""
    replay: ReplayConfig = Field(default_factory=ReplayConfig)
    """How experience is kept and drawn. The on-policy algorithms read a queue, which needs none of these."""
    actor: ActorConfig = Field(default_factory=ActorConfig)
    """How experience is collected."""
    learner: LearnerConfig = Field(default_factory=LearnerConfig)
    """How updates are computed."""
    evaluation: EvaluationConfig = Field(default_factory=EvaluationConfig)
    """How policies are scored, without noise."""
    policies: Policies = Field(default_factory=dict)
    """Who plays which agents, by name, as in `{hiders: {agents: "hider_*"}}`. Other agents are grouped by Covey."""
    self_play: SelfPlayConfig = Field(default_factory=SelfPlayConfig)
    """A league of past policies and fixed opponents, to train against and to be rated in."""
    curriculum: Annotated[list[Lesson], Field(max_length=MAX_LESSONS), OneOrMany] = Field(default_factory=list)
    """Lessons, each of which changes the environment until its condition is met."""
    schedules: Schedules = Field(default_factory=dict)
    """How searchable keys move as the run goes on, such as `{learning_rate: {to: 0}}`."""
    checkpoint: CheckpointConfig = Field(default_factory=CheckpointConfig)
    """What is saved."""
    evolution: EvolutionConfig = Field(default_factory=EvolutionConfig)
    """The population."""
    stop: StopConfig = Field(default_factory=StopConfig)
    """When the run ends: whichever comes first."""
    tracking: TrackingConfig = Field(default_factory=TrackingConfig)
    """Experiment trackers, which get the config, the metrics and the best policy."""
    seed: Whole = 0
    """Seeds every process's random stream."""
    deterministic: bool = False
    """Run the processes in lock step, so that the same seed on the same machine gives identical weights."""

    @field_validator("algorithm", mode="before")
    @classmethod
    def _as_its_own_class(cls, section: Any, info: ValidationInfo) -> Any:
        """The context may give the class, as it does for the section of an `algorithm.file`."""
        section = {} if section is None else section
        if not isinstance(section, dict):
            return section
        if "declaration" in section:
            return DeclaredConfig.model_validate(section)
        chosen = (info.context or {}).get("algorithm") or algorithm_class(section)
        return chosen.model_validate(section)

    @model_validator(mode="after")
    def _fill_dependent_defaults(self) -> Self:
        algorithm, actor, abilities = self.algorithm, self.actor, self.env.abilities
        agents = self.env.copies * abilities.agents_per_copy
        algorithm.fill_defaults(Setup(self.network.memory != "none", agents, actor.count))
        self._fill_demonstrations()
        self._fill_scheduled_keys()
        needs = algorithm.data_needs()
        if abilities.real_time and "copies" not in self.evaluation.model_fields_set:
            self.evaluation.copies = 1
        if "normalize_rewards" not in self.env.model_fields_set:
            self.env.normalize_rewards = not (self.relies_on_reward_unit or algorithm.only_imitates)
        if not abilities.starts_on_demand and "every_steps" not in self.evaluation.model_fields_set:
            self.evaluation.every_steps = 50_000
        if needs.priority_discount is not None and "sampler" not in self.replay.model_fields_set:
            self.replay.sampler = "rank"
        if actor.noise is None:
            actor.noise = algorithm.default_noise
            self._fill_noise_schedule()
        if actor.noise_correlation in (None, "auto"):
            actor.noise_correlation = (actor.noise_correlation or 0.75) if self.can_hold_noise else 0.0
        self._fill_evolution()
        return self

    def _fill_demonstrations(self) -> None:
        shown, stop = self.demonstrations, self.stop
        if shown.offline is None:
            shown.offline = self.algorithm.only_imitates or self.env.id == NO_ENVIRONMENT
        if shown.path:
            shown.fill_defaults(self.algorithm, self.gail.is_on, bool(self.local_actors))
        if shown.offline and stop.env_steps and "env_steps" not in stop.model_fields_set:
            stop.env_steps = None
            stop.updates = 20_000 if self.algorithm.only_imitates else 100_000

    @property
    def is_offline(self) -> bool:
        """Whether the run trains on demonstrations alone. Each count of steps is then a count of updates."""
        return bool(self.demonstrations.offline)

    @property
    def demonstrated_windows(self) -> int:
        """How many windows of demonstrations each update reads. On-policy they come on top of the batch."""
        needs, share = self.algorithm.data_needs(), self.demonstrations.share
        if not self.demonstrations.path or self.is_offline:
            return needs.batch_size if self.is_offline else 0
        if needs.on_policy:
            return max(1, round(needs.batch_size * share / (1 - share)))
        return min(max(1, round(needs.batch_size * share)), needs.batch_size - 1)

    @property
    def all_schedules(self) -> Schedules:
        """The schedules, with the one that `demonstrations.cloning_until` stands for."""
        until = self.demonstrations.cloning_until
        if until in (None, "never") or not self.demonstrations.cloning_weight:
            return self.schedules
        return {CLONING_WEIGHT: Schedule.model_validate({"to": 0, "until": until})} | self.schedules

    @property
    def can_hold_noise(self) -> bool:
        """Whether actors may keep a draw of noise for several steps."""
        needs = self.algorithm.data_needs()
        return not (needs.log_probs or needs.on_policy or self.actor.noise_kind == "ou")

    @property
    def can_share_replay(self) -> bool:
        """Whether members may read one table. Priorities and recurrent states belong to one network."""
        is_plain = self.replay.sampler == "uniform" and self.network.memory == "none"
        return is_plain and not self.algorithm.data_needs().on_policy

    def _fill_evolution(self) -> None:
        """Gives a method that has no search space a shared table, frequent generations and, in `pbt`, a space."""
        evolution, given = self.evolution, self.evolution.model_fields_set
        if evolution.method != "none" and "search" not in given:
            if "share_replay" not in given:
                evolution.share_replay = self.can_share_replay and not self.is_game
            if "scores" not in given:  # while returns rise fast, an older score says little about a member
                evolution.scores = 1
            if evolution.method == "pbt":
                evolution.search = default_search(self._values_to_search(), dict(self.algorithm))
        if evolution.share_replay and "count" not in self.actor.model_fields_set:
            self._give_each_member_an_actor()

    def _give_each_member_an_actor(self) -> None:
        """A member without one would never see where its own policy leads."""
        if self.env.abilities.one_instance or self.is_game:
            return
        self.actor.count = self.evolution.population
        if "copies" not in self.env.model_fields_set:
            # With all the copies for each, few episodes would end within the run's steps.
            self.env.copies = math.ceil(self.env.copies / self.actor.count)

    def _values_to_search(self) -> dict[str, float | None]:
        is_known = not self.algorithm.file and not any(policy.own_sections for policy in self.policies.values())
        keys = DEFAULT_KEYS if is_known else FOR_ANY_ALGORITHM
        return {key: self.value_of(key) for key in keys if key not in self.schedules}

    @property
    def local_actors(self) -> int:
        """The actors that `covey train` starts."""
        if self.is_offline:
            return self.actor.count if self.env.id != NO_ENVIRONMENT and self.evaluation.episodes else 0
        return max(self.actor.count, self.evolution.tables)

    @property
    def default_noise_schedule(self) -> Schedule | None:
        """How the algorithm has `actor.noise` fall if the config says nothing of it. Most keep it constant."""
        algorithm = self.algorithm
        if algorithm.first_noise is None:
            return None
        until = "10%" if self.stop.has_limit else _STEPS_OF_FALLING_NOISE
        return Schedule.model_validate({"from": algorithm.first_noise, "to": algorithm.default_noise, "until": until})

    def _fill_noise_schedule(self) -> None:
        """The default noise is where such an algorithm ends, so a schedule that started there would hardly explore."""
        default = self.default_noise_schedule
        if default is None or "actor.noise" in self.evolution.search:
            return
        if own := self.schedules.get("actor.noise"):
            if own.starts_from_the_key:
                start = {"points": [(0, default.from_), *own.points]} if own.points else {"from_": default.from_}
                self.schedules["actor.noise"] = own.model_copy(update=start)
        elif not self.actor.noise_half_life:
            self.schedules["actor.noise"] = default

    def _fill_scheduled_keys(self) -> None:
        """A key that is off is switched on from the start, if its schedule gives it a first value."""
        for key, schedule in self._searchable_schedules():
            value = self.value_of(key)
            is_off = value is None or (value == 0 and self.key_facts()[key].zero_is_off)
            if is_off and not schedule.starts_from_the_key and key != "actor.noise":
                section, _, name = key.partition(".")
                highest = max(schedule.values)
                setattr(getattr(self, section), name, round(highest) if self.is_whole(key) else highest)

    def _searchable_schedules(self) -> list[tuple[str, Schedule]]:
        """The consistency checks refuse any other, but they come later."""
        facts = self.key_facts() if self.schedules else {}
        return [(key, each) for key, each in self.schedules.items() if key in facts and facts[key].searchable]

    @property
    def relies_on_reward_unit(self) -> bool:
        """Whether a key is set whose value means something only beside the rewards as they are."""
        values = dict(self.algorithm)
        is_scaled = self.env.reward_scale != 1 or "env.reward_scale" in self.evolution.search
        return is_scaled or any(values.get(key) is not None for key in _IN_REWARD_UNITS)

    @property
    def is_game(self) -> bool:
        """Whether the environment's agents are shared out among policies, and play in matches."""
        abilities = self.env.abilities
        asks_for_one = bool(self.policies) or self.self_play.enabled or self.algorithm.data_needs().central_critic
        return abilities.is_game or (abilities.has_named_agents and asks_for_one)

    @property
    def tables_per_policy(self) -> int:
        """The replay tables of each trained policy: its population's, and one for each exploiter."""
        return self.evolution.tables + self.self_play.exploiters

    @property
    def player_sources(self) -> dict[str, str]:
        """Each fixed player that the config names, by the dotted key that names it."""
        sources = {f"self_play.anchors.{name}": source for name, source in self.self_play.anchors.items()}
        for name, policy in self.policies.items():
            sources |= {f"policies.{name}.anchors.{anchor}": source for anchor, source in policy.anchors.items()}
            if policy.player:
                sources[f"policies.{name}.player"] = policy.player
        return sources

    def anchors_of(self, policy: str) -> dict[str, str]:
        """Gives the source of each anchor that may play a policy's agents, by name."""
        return {"random": "random"} | self.self_play.anchors | self.policies.get(policy, PolicyConfig()).anchors

    def for_policy(self, name: str) -> "Config":
        """Gives the config with which a policy is trained. It leaves out what the policies have of their own."""
        if not any(policy.own_sections for policy in self.policies.values()):
            return self
        values = self.model_dump(mode="json")
        for section, keys in self.policies.get(name, PolicyConfig()).own_sections.items():
            is_whole = section == "algorithm" and keys.get("name", self.algorithm.name) != self.algorithm.name
            values[section] = keys if is_whole else values[section] | keys
        if values["algorithm"].get("minibatch_size"):
            values["algorithm"]["batch_size"] = None
        values["schedules"] = {key: schedule for key, schedule in values["schedules"].items() if schedule}
        values["policies"] = {key: each.model_dump(exclude=set(OWN_SECTIONS)) for key, each in self.policies.items()}
        return Config.model_validate(values)

    @property
    def last_lesson(self) -> int:
        """The number of the last lesson, counted from 0. A run without a curriculum is always in lesson 0."""
        return max(0, len(self.curriculum) - 1)

    def training_task(self, lesson: int = 0) -> Task:
        """Gives the environment as actors play it in a lesson."""
        return Task.of(self.env, self._changes_in(lesson))

    def evaluation_task(self, lesson: int | None = None) -> Task:
        """Gives the environment as evaluations play it: a lesson, by default the last, under `evaluation.env`."""
        return Task.of(self.env, self._changes_in(self.last_lesson if lesson is None else lesson), self.evaluation.env)

    def _changes_in(self, lesson: int) -> dict[str, Any]:
        return self.curriculum[lesson].env if self.curriculum else {}

    @property
    def needs(self) -> DataNeeds:
        """The data that the algorithm needs. The window is wide enough for every member; each masks the rest."""
        needs = self.algorithm.data_needs()
        if self.evolution.search or self.schedules:
            highest = {key: rule.bounds[1] for key, rule in self.evolution.search.items()}
            for key, schedule in self._searchable_schedules():
                highest[key] = max(highest.get(key, self.value_of(key) or 0), *schedule.values)
            needs = needs.model_copy(
                update={"window": self.with_hyperparameters(highest).algorithm.data_needs().window}
            )
        if self.replay.sampler == "uniform":
            needs = needs.model_copy(update={"priority_discount": None})
        return needs

    @property
    def least_capacity(self) -> int:
        """The smallest replay table that can hold the windows that are still being written."""
        return 2 * self.env.copies * self.needs.window.rows

    def sections(self) -> Iterator[tuple[str, Section]]:
        """Yields each section with its name."""
        return ((name, section) for name, section in self if isinstance(section, Section))

    def auxiliaries(self) -> dict[str, AuxiliaryConfig]:
        """Gives the auxiliaries that are switched on, by their section's name."""
        return {name: getattr(self, name) for name in AUXILIARIES if getattr(self, name).is_on}

    def key_facts(self) -> Keys:
        """Gives the facts about every key, by its dotted name."""
        return {
            f"{name}.{key}": facts for name, section in self.sections() for key, facts in section.key_facts().items()
        }

    def is_whole(self, key: str) -> bool:
        """Says whether a dotted key is an integer."""
        section, _, name = key.partition(".")
        whole: bool = getattr(self, section).key_facts()[name].whole
        return whole

    def value_of(self, key: str) -> Any:
        """Gives the value of a dotted key. A learning rate that is unset has that of `algorithm.learning_rate`."""
        section, _, name = key.partition(".")
        value = getattr(getattr(self, section), name, None)
        return self.algorithm.learning_rate if value is None and name.endswith("learning_rate") else value

    def allows(self, key: str, value: float | None) -> bool:
        """Says whether a value lies within the search space's bounds for this key."""
        low, high = self.evolution.search[key].bounds
        return value is not None and low <= value <= high

    def with_hyperparameters(self, hyperparameters: Mapping[str, float]) -> "Config":
        """Gives the config of a member that has these values, by dotted key, from the search space."""
        changed = self.model_copy(update={name: section.model_copy() for name, section in self.sections()})
        for key, value in hyperparameters.items():
            section, _, name = key.partition(".")
            setattr(getattr(changed, section), name, round(value) if self.is_whole(key) else value)
        if (changed.actor.lowest_noise or 0) > (changed.actor.noise or 0):
            changed.actor.lowest_noise = None
        return changed

    def as_written(self) -> dict[str, Any]:
        """Gives every key with its value, as a config file would hold them."""
        return self.model_dump(mode="json", exclude={"algorithm": {"declaration"}})

    def for_workers(self, first_release: bool = False) -> str:
        """Gives it as JSON, without the newer keys that are not in use, since an older worker would refuse them."""
        return older_workers.for_workers(self, first_release)

    def newer_keys_in_use(self) -> list[str]:
        """Gives the dotted keys that keep workers of release 0.1 from reading this config."""
        return older_workers.newer_keys_in_use(self)
