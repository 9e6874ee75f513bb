"""Opens a Gymnasium environment in this process, as ordinary copies or in its vector form, as `env.vector` asks."""

from typing import Any

from actor.environments.gymnasium.copies import GymnasiumCopies, builds_the_same
from actor.environments.gymnasium.factory import GaveVectorError, is_vector
from actor.environments.gymnasium.process_state import seed_global_generators
from actor.environments.interface import Tick
from actor.environments.vector import making, suites, trial
from actor.environments.vector.copies import VectorCopies
from common.config.environments import GymnasiumConfig
from common.config.tasks import Task
from common.data.codec import Columns
from common.errors import InputError

_SET_BY_COVEY = ("num_envs", "max_episode_steps", "render_mode")

Copies = GymnasiumCopies | VectorCopies


def open_copies(
    config: GymnasiumConfig, copies: int, fallback_limit: int | None, render_mode: str | None = None, seed: int = 0
) -> "GymnasiumCopies | Chosen":
    """Opens the environment in the form that suits it."""
    opened = _open(Task(env=config), copies, fallback_limit, render_mode, seed)
    if isinstance(opened, GymnasiumCopies) and not (_may_choose(config, render_mode) and making.find_form(config)):
        return opened
    return Chosen(opened, config, copies, fallback_limit, render_mode)


class Chosen:
    """An environment that has a vector form. It is opened anew, perhaps in the other form, when its task changes."""

    def __init__(
        self, opened: Copies, config: GymnasiumConfig, copies: int, fallback_limit: int | None, render_mode: str | None
    ) -> None:
        self.opened = opened
        self.spec = opened.spec
        self.copies = opened.copies
        self.is_vector = opened.is_vector
        self.metadata = opened.metadata
        self._task = Task(env=config)
        self._settings = (copies, fallback_limit, render_mode)
        self._said: set[str] = set()

    def reset(self, seed: int, episodes: int | None = None, task: Task | None = None) -> Tick:
        """Starts a new episode in each copy."""
        if task and not self._suits(task):
            next_episode = self.opened.next_episode
            self.opened.close()
            self.opened = _open(task, *self._settings, seed)
            self.opened.next_episode = next_episode
            self.is_vector = self.opened.is_vector
            self.spec.require_same(self.opened.spec, "the environment differs from one task to the next")
            if self.opened.copies > self.copies:
                raise InputError(f"a later task has {self.opened.copies:,} copies, but the first had {self.copies:,}")
        self._task = task or self._task
        tick = self.opened.reset(seed, episodes, self._task)
        notes = [note for note in tick.notes if note not in self._said]
        self._said.update(notes)
        return tick._replace(notes=notes)

    def step(self, actions: Columns) -> Tick:
        """Steps the copies."""
        return self.opened.step(actions)

    def render(self) -> Any:
        """Returns the first copy's frame, or None if there is none."""
        return self.opened.render()

    def close(self) -> None:
        """Closes the copies."""
        self.opened.close()

    def _suits(self, task: Task) -> bool:
        old = self._task.env
        new = task.env
        assert isinstance(old, GymnasiumConfig) and isinstance(new, GymnasiumConfig)  # noqa: PT018
        has_same_resets = task.ranges == self._task.ranges and bool(old.reset_options) == bool(new.reset_options)
        return has_same_resets and builds_the_same(old, new)


def _may_choose(config: GymnasiumConfig, render_mode: str | None) -> bool:
    """Says whether an environment with both forms may be played in its vector form. To watch it, one copy serves."""
    return config.vector == "auto" and not (render_mode or config.abilities.whole_episodes)


def _open(task: Task, copies: int, fallback_limit: int | None, render_mode: str | None, seed: int) -> Copies:
    config = task.env
    assert isinstance(config, GymnasiumConfig)
    form = making.find_form(config)
    note = None
    if form and form.single and config.vector != "always":
        if _may_choose(config, render_mode):
            cause = _other_task(form, task) or _by_declaration(form, config) or trial.find_difference(form, config)
            note = f"env.vector: {config.id} is stepped copy by copy, since {cause}" if cause else None
        if note or not _may_choose(config, render_mode):
            form = None
    elif form and form.single and (cause := _other_task(form, task, is_asked=True)):
        raise InputError(f"env.vector is always, but the vector form of {config.id} cannot be used, since {cause}")
    elif form and form.may_give_one_copy and _wants_ordinary_copies(task):
        try:
            return GymnasiumCopies(config, copies, fallback_limit, render_mode, seed)
        except GaveVectorError as error:
            error.made.close()  # it has its default number of copies
    seed_global_generators(seed)
    made = making.construct(form, config, copies, seed % 2**30, render_mode) if form else None
    if made is not None and not is_vector(made):  # its parameter `num_envs` means something else
        getattr(made, "close", lambda: None)()
        made = None
    if made is None or form is None:
        try:
            ordinary = GymnasiumCopies(config, copies, fallback_limit, render_mode, seed)
        except GaveVectorError as error:
            made = error.made
            form = making.form_of_factory(config)
        else:
            if config.vector == "always":
                ordinary.close()
                raise InputError(f"env.vector is always, but {config.id} has no vector entry point; set it to auto")
            ordinary.notes += [note] if note else []
            return ordinary
    try:
        if config.vector == "never":
            raise InputError(f"env.vector is never, but {config.id} exists only as a vector environment")
        _require_playable(task)
    except InputError:
        made.close()
        raise
    vector = VectorCopies(made, form, config, copies, fallback_limit, render_mode)
    if suites.package_of(form.maker) == suites.ALE:
        vector.notes.append(f"env.vector: {config.id} is stepped by {form.name}, which preprocesses its frames")
    elif form.single:
        vector.notes.append(f"env.vector: {config.id} is stepped in its vector form, {form.name}")
    return vector


def _other_task(form: making.Form, task: Task, is_asked: bool = False) -> str | None:
    """Names what the config asks of ordinary copies that the vector form would not do."""
    config = task.env
    assert isinstance(config, GymnasiumConfig) and form.registration  # noqa: PT018
    if config.wrappers and not is_asked:  # otherwise each is checked as it is applied
        return "env.wrappers wrap single copies"
    if form.registration.additional_wrappers:
        return "it is registered with wrappers for single copies"
    if config.action_repeat > 1:
        return "its vector form cannot follow env.action_repeat"
    if task.ranges:
        return f"env.{'.'.join(task.ranges[0][0])} is drawn afresh for each episode"
    if config.reset_options:
        return "the resets that its vector form makes by itself would not get env.reset_options"
    if refused := [name for name in form.kwargs(config) if not form.takes(name) and name != "max_episode_steps"]:
        return f"{form.name} takes no argument {refused[0]}"
    return None


def _by_declaration(form: making.Form, config: GymnasiumConfig) -> str | None:
    """Names a difference between the two forms that shows in how they are declared."""
    if suites.package_of(form.maker) == suites.ALE:
        return "its vector form is another task: 84x84 grey frames, stacked by 4; env.vector: always plays that"
    if config.subprocess and not isinstance(config.processes, int):
        return "env.subprocess is on, and env.processes names no number"
    kwargs = form.kwargs(config)
    if kwargs.get("render_mode"):
        return "it is given a render_mode"
    limit = form.step_limit(config)
    if limit and not form.takes("max_episode_steps"):
        return f"{form.name} takes no step limit"
    own_limit = form.parameters.get("max_episode_steps")
    if not limit and own_limit and own_limit.default is not None:
        return f"{form.name} has a step limit, and a single copy has none"
    single = making.named_parameters(form.single)
    for name, parameter in form.parameters.items():
        if name in single and name not in (*kwargs, *_SET_BY_COVEY):
            defaults = (repr(parameter.default), repr(single[name].default))
            if defaults[0] != defaults[1]:
                return f"the default of {name} is {defaults[0]} in {form.name}, and {defaults[1]} in a single copy"
    return None


def _wants_ordinary_copies(task: Task) -> bool:
    """Says whether the config is written for ordinary copies, should its factory be able to give either kind."""
    config = task.env
    assert isinstance(config, GymnasiumConfig)
    needs_them = bool(config.wrappers or config.action_repeat > 1 or config.reset_options or task.ranges)
    return config.vector == "never" or (config.vector == "auto" and needs_them)


def _require_playable(task: Task) -> None:
    """Raises InputError if the task asks for something that only ordinary copies can do."""
    assert isinstance(task.env, GymnasiumConfig)
    if task.env.action_repeat > 1:
        raise InputError(
            "env.action_repeat needs copies that can wait for the others when their episodes end, and those of a "
            "vector environment cannot; repeat actions inside the environment"
        )
    if path := next((path for path, _ in task.ranges if path[0] != "reset_options"), None):
        raise InputError(
            f"env.{'.'.join(path)} is a range, but the copies of a vector environment are all made at once; "
            "draw it inside the environment"
        )
