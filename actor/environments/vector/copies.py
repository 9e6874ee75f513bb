"""The copies of a native vector environment, stepped in one call, with no Python for each copy or episode."""

import math
import time
from collections.abc import Mapping
from typing import Any

import numpy as np

from actor.environments.bad_values import bad_rows
from actor.environments.doubts import Doubts
from actor.environments.gymnasium import checks
from actor.environments.gymnasium.process_state import seed_global_generators
from actor.environments.interface import Outcomes, Rows, Tick
from actor.environments.recovery import Backoff, BadValueError
from actor.environments.vector import frames, infos, making, masks, suites
from actor.environments.vector.finals import FinalObservations
from actor.environments.vector.simulator import Simulator, Stepped, idle_actions
from actor.environments.watchdog import watchdog
from common.config.environments import GymnasiumConfig
from common.config.tasks import Task
from common.data.codec import Array, Columns
from common.data.layout import find_bad_value
from common.data.observing import MisfitError

_NO_ROWS = np.zeros(0, np.int64)


class VectorCopies:
    """Presents each copy of a vector environment as one agent.

    The environment steps every copy, always. So a copy is at each step in one of three states:

    - *playing*: its episode counts, and it has a row in `deciding`;
    - *resetting*: its episode has ended, and the next step is its reset, which is no transition;
    - *idle*: its episode does not count, since it was cut short, gave a bad value or was not asked for.

    Those that do not play get a legal action that means nothing. An idle copy is reset if the environment can reset
    single copies. Otherwise it plays again when its episode ends by itself, or when none plays and all are reset.

    A bad value loses that copy's episode. An exception or a hang loses them all, and the environment is rebuilt.
    """

    is_vector = True

    def __init__(
        self,
        made: Any,
        form: making.Form,
        config: GymnasiumConfig,
        copies: int,
        fallback_limit: int | None,
        render_mode: str | None = None,
    ) -> None:
        """`made` is what `form` gave when it was asked for `copies`."""
        self._form = form
        self._asked_copies = copies
        self._render_mode = render_mode
        self._config = config
        self._task = Task(env=config)
        self._doubts = Doubts()
        self._simulator = Simulator(made, form, config)
        self._finals = FinalObservations(self._simulator, self._doubts)
        self._is_open = True
        self.spec = self._simulator.spec
        self.copies = self._simulator.copies
        self.metadata = frames.metadata(self._simulator, render_mode)
        self.notes = self._simulator.notes
        """These go out with the first tick."""
        self.next_episode = 0
        self._limit = form.step_limit(config) or (None if self._simulator.has_step_limit else fallback_limit)
        self._wanted = np.arange(self.copies) < (1 if render_mode else self.copies)  # only the first is shown
        self._metrics = infos.Metrics(config.metrics, self.copies)
        self._backoff = Backoff()
        self._proven = False
        self._good_steps = 0
        self._returns = np.zeros(self.copies)
        self._lengths = np.zeros(self.copies, np.int64)
        self._episodes = np.zeros(self.copies, np.int64)
        self._forget()
        if self.copies != copies and not render_mode:
            self.notes.append(f"{self._simulator.name} has {self.copies:,} copies, however many are asked for")
        if config.reset_options and not self._simulator.resets.singly:
            self._doubts.add(
                f"env.reset_options is not passed to the resets that {self._simulator.name} makes by itself"
            )

    def reset(self, seed: int, episodes: int | None = None, task: Task | None = None) -> Tick:
        """Starts a new episode in each copy. With `episodes`, no more than that many ever count."""
        self._task = task or self._task
        self._seeds = np.random.default_rng(seed)
        seed_global_generators(seed)
        self._starts_left = math.inf if episodes is None else episodes
        self._forget()
        if self._simulator.package == suites.ENVPOOL:  # it takes a seed only when it is made
            self.close()
        notes = self.notes
        self.notes = []
        return self._with_doubts(self._restart(Tick(self._deciding))._replace(notes=notes))

    def step(self, actions: Columns) -> Tick:
        """Steps every copy once."""
        if not len(self._rows):
            return self._with_doubts(self._restart(Tick(self._deciding)))
        tick = self._attempt(actions)
        if not len(self._rows) and self._is_open:
            tick = self._restart(tick)
        return self._with_doubts(tick)

    def render(self) -> Any:
        """Returns the first copy's frame, or None while the environment is being rebuilt."""
        return frames.first_frame(self._simulator, self._shown) if self._is_open else None

    def close(self, has_failed: bool = False) -> None:
        """Closes the environment."""
        if self._is_open:
            self._is_open = False
            watchdog.leave_call()
            with watchdog.watching():
                self._simulator.close(has_failed)

    def _forget(self) -> None:
        self._playing = np.zeros(self.copies, bool)
        self._resetting = np.zeros(self.copies, bool)
        self._rows = _NO_ROWS
        self._deciding = Rows.blank(self.spec)
        self._shown = self._deciding

    def _restart(self, tick: Tick) -> Tick:
        """Starts episodes when none is under way, so that a tick is without agents only for want of episodes."""
        if not self._starts_left:
            return tick
        if self._resetting[self._wanted].all():
            return _followed_by(tick, self._attempt({}))
        if not self._is_open:
            time.sleep(min(0.1, self._backoff.seconds_left()))
            if self._backoff.seconds_left():
                return tick
        self._forget()
        try:
            with watchdog.watching():
                if not self._is_open:
                    self._rebuild()
                observed = self._simulator.reset(self._seeds, self._options())
        except (Exception, SystemExit) as error:  # noqa: BLE001 (reported, and raised if it persists)
            return _followed_by(tick, self._fail(error, "reset"))
        return _followed_by(tick, self._go_on(observed, np.zeros(self.copies), self._wanted, Tick(self._deciding)))

    def _rebuild(self) -> None:
        seed = int(self._seeds.integers(2**30))
        made = making.construct(self._form, self._config, self._asked_copies, seed, self._render_mode)
        self._simulator = Simulator(made, self._form, self._config, self.spec)
        self._finals = FinalObservations(self._simulator, self._doubts)
        self._is_open = True
        if self._simulator.copies != self.copies or self._simulator.spec != self.spec:
            raise MisfitError("its spaces or its number of copies have changed since it first started")

    def _attempt(self, actions: Columns) -> Tick:
        try:
            watchdog.calls += 1
            stepped = self._simulator.step(self._for_all(actions))
            tick = self._take_in(stepped)
            watchdog.leave_call()
        except (Exception, SystemExit) as error:
            watchdog.leave_call()
            if isinstance(error, BadValueError):  # they keep coming
                raise
            return self._fail(error, "step")
        return tick

    def _for_all(self, actions: Columns) -> Columns:
        """Adds an action for each copy that does not play."""
        if len(self._rows) == self.copies:
            return actions
        filled = idle_actions(self.spec, self.copies, self._legal)
        for name, column in filled.items() if len(self._rows) else ():
            if column.shape[1] == 1:  # numpy scatters single numbers several times faster than rows
                column[:, 0][self._rows] = actions[name][:, 0]
            else:
                column[self._rows] = actions[name]
        return filled

    def _take_in(self, stepped: Stepped) -> Tick:
        """Ends and starts episodes as a step demands."""
        resets = self._simulator.resets
        observed = stepped.observed
        reward = stepped.reward.astype(np.float64)
        is_clean = not find_bad_value(observed | {"reward": reward}, self.spec)
        done = stepped.terminated | stepped.truncated
        if resets.is_assumed:
            resets.check(self._resetting, done, reward, stepped.info)
        fresh = done  # the copies whose rows hold the first observation of an episode
        if resets.mode == "next_step":
            fresh = self._resetting
            done = done & ~fresh
            self._resetting = done.copy()
        self._returns += reward
        self._lengths += 1
        self._good_steps += len(self._rows)
        if self._metrics.aggregations:
            self._metrics.add(stepped.info, done)
        over = done | (self._lengths >= self._limit) if self._limit else done
        ending = (over & self._playing).nonzero()[0]
        tick = self._end(stepped, reward, done, ending, is_clean) if len(ending) else Tick(self._deciding)
        if resets.singly:
            observed, fresh = self._reset_some(observed, done, fresh)
        return self._go_on(observed, reward, fresh, tick, is_clean and observed is stepped.observed)

    def _end(self, stepped: Stepped, reward: Array, done: Array, rows: Array, is_clean: bool) -> Tick:
        """Gives a tick with the episodes that end in these rows. `is_clean` says that the step has no bad value."""
        terminated = stepped.terminated[rows]
        final = Rows(self._episodes[rows], _taken(stepped.observed, rows), reward[rows])
        unknown = _NO_ROWS
        if self._simulator.resets.mode == "same_step":
            unknown = self._restore_final(final, stepped.info, rows, done[rows], terminated)
            is_clean = False
        if self.spec.masked:  # with nothing left to choose, an empty mask is no fault
            legal = final.observed["mask"]
            legal[terminated | masks.allows_nothing(self.spec, legal)] = True
        tick = Tick(self._deciding)
        if not is_clean and (bad := bad_rows(final, self.spec)):
            good = np.delete(np.arange(len(rows)), list(bad))
            tick = self._lose(rows[list(bad)], next(iter(bad.values())), tick)
            rows = rows[good]
            final = final.select(good)
            terminated = terminated[good]
            if not len(rows):
                return tick
        successes = None
        metrics: dict[str, Array] = {}
        if stepped.info or self._metrics.aggregations:
            successes, metrics = self._metrics.of_episodes(stepped.info, done, rows)
            self._doubts.add(*self._metrics.take_doubts(stepped.info, done))
        lengths = self._lengths[rows]
        if self._config.max_steps and (stepped.truncated[rows] & (lengths < self._config.max_steps)).any():
            self._doubts.add(f"{self._simulator.name} truncates some episodes by itself, before env.max_steps")
        self._playing[rows] = False
        self._backoff.failures = 0
        self._proven = True
        self._shown = final
        outcomes = Outcomes(final.episodes, terminated, self._returns[rows], lengths, successes, metrics)
        lost = np.union1d(unknown, np.array(tick.lost, np.int64)).tolist() if len(unknown) else tick.lost
        return Tick(tick.deciding, final, outcomes, lost, tick.problems)

    def _restore_final(
        self, final: Rows, info: Mapping[str, Any], rows: Array, done: Array, terminated: Array
    ) -> Array:
        """Replaces the first observations of new episodes with the last of those that were reset in the same step.

        Where those are unknown, the ones before stand in. It gives the episodes that would bootstrap from a stand-in.
        """
        if not done.any():
            return _NO_ROWS
        last = self._finals.read(info, rows[done])
        truncated = done & ~terminated
        unknown = final.episodes[truncated] if last is None else _NO_ROWS
        if len(unknown):
            self._finals.report_missing()
        if last is None or truncated.any():
            before = _taken(self._deciding.observed, np.searchsorted(self._rows, rows[done]))
            if last is None:
                last = before
            else:
                self._finals.check(before, last, _taken(final.observed, done.nonzero()[0]))
        for name, column in final.observed.items():
            column[done] = last[name]
        return unknown

    def _reset_some(self, observed: Columns, done: Array, fresh: Array) -> tuple[Columns, Array]:
        """Resets the copies that will not do so by themselves, or not with the options."""
        mode = self._simulator.resets.mode
        config: Any = self._task.env
        chosen = done if mode == "disabled" or config.reset_options else np.zeros_like(done)
        if self._starts_left:
            chosen = chosen | (self._wanted & ~(self._playing | done | fresh))
        if not chosen.any():
            return observed, fresh
        observed = self._simulator.reset_some(chosen, self._options(), observed)
        self._resetting &= ~chosen
        return observed, fresh | chosen

    def _go_on(self, observed: Columns, reward: Array, fresh: Array, tick: Tick, is_clean: bool = False) -> Tick:
        """Starts an episode in each fresh copy that may start one, and gives the tick its deciding rows."""
        starting = (fresh & self._wanted).nonzero()[0]
        if len(starting) and not self._is_draining(fresh):
            starting = starting[: int(min(len(starting), self._starts_left))]
            self._starts_left -= len(starting)
            self._episodes[starting] = np.arange(self.next_episode, self.next_episode + len(starting))
            self.next_episode += len(starting)
            self._playing[starting] = True
            self._returns[starting] = 0
            self._lengths[starting] = 0
            reward[starting] = 0
            self._metrics.begin(starting)
        self._legal = observed.get("mask")
        rows = self._playing.nonzero()[0]
        deciding = Rows(self._episodes[rows], _taken(observed, rows), reward[rows])
        if not is_clean and (bad := bad_rows(deciding, self.spec)):
            tick = self._lose(rows[list(bad)], next(iter(bad.values())), tick)
            good = np.delete(np.arange(len(rows)), list(bad))
            rows = rows[good]
            deciding = deciding.select(good)
        self._rows = rows
        self._deciding = deciding
        if len(rows):
            self._shown = deciding
        elif tick.problems:  # nothing is left to lose, and a reset may not mend it
            self._resetting[:] = False
            self.close(has_failed=True)
        return Tick(deciding, *tick[1:])

    def _is_draining(self, fresh: Array) -> bool:
        """Says whether most copies are idle. The rest then play to their ends, so that all can be reset."""
        if self._simulator.resets.singly or self._render_mode or self._starts_left < math.inf:
            return False
        return bool(2 * np.count_nonzero(self._playing | self._resetting | fresh) < self.copies)

    def _lose(self, rows: Array, problem: str, tick: Tick) -> Tick:
        """Gives up the episodes in which a bad value appeared."""
        were_seen = self._lengths[rows] > 0
        error = BadValueError(f"{self._simulator.named('step' if were_seen[0] else 'reset')}: {problem}")
        text = self._backoff.note_failure(error, self._good_steps // len(rows), self._proven)
        self._good_steps = 0
        self._playing[rows] = False
        self._starts_left += len(rows)
        lost = self._episodes[rows[were_seen]].tolist()
        return tick._replace(lost=[*tick.lost, *lost], problems=[*tick.problems, text])

    def _fail(self, error: BaseException, method: str) -> Tick:
        """Gives up every episode under way. Raises an error that no rebuilding can mend, or that keeps coming."""
        error = checks.unless_fatal(error, method, f"{self._simulator.named(method)}: ")
        lost = self._deciding.episodes.tolist()
        self._starts_left += len(lost)
        self._forget()
        self.close(has_failed=True)
        problem = self._backoff.note_failure(error, self._good_steps // self.copies, self._proven)
        self._good_steps = 0
        return Tick(self._deciding, lost=lost, problems=[problem])

    def _options(self) -> Mapping[str, Any] | None:
        config = self._task.draw(self._seeds)
        assert isinstance(config, GymnasiumConfig)
        return config.reset_options

    def _with_doubts(self, tick: Tick) -> Tick:
        self._doubts.add(*self._simulator.doubts)
        doubts = self._doubts.take()
        return tick._replace(doubts=doubts) if doubts else tick


def _taken(observed: Columns, rows: Array) -> Columns:
    """Copies these rows."""
    return {name: column.take(rows, axis=0) for name, column in observed.items()}


def _followed_by(first: Tick, second: Tick) -> Tick:
    """Joins two ticks, of which the first has no deciding agents and the second no endings."""
    lost = [*first.lost, *second.lost]
    return first._replace(deciding=second.deciding, lost=lost, problems=[*first.problems, *second.problems])
