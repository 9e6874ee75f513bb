"""One Gymnasium copy in a child process, which runs this module. They exchange JSON and raw arrays over pipes."""

import json
import sys
import traceback
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
import safetensors.numpy

from actor.environments.group import SimulatorError
from actor.environments.gymnasium import handover
from actor.environments.interface import Outcome, Rows, Tick
from common.config.environments import GymnasiumConfig
from common.config.tasks import Task
from common.data.codec import Array, Columns
from common.data.spec import EnvSpec
from common.errors import CoveyError, InputError, RunError
from common.process.pipe_call import Callee, Channel, channel_to_parent
from common.process.streams import survive_unwritable_output
from common.process.user_modules import describe_error

if TYPE_CHECKING:
    from actor.environments.viewing import RenderedEnvironment

_START_SECONDS = 300
_PLAIN_FIELDS = ("lost", "problems", "notes", "doubts")


class SubprocessCopy:
    """Runs one copy of an environment in a child process. Raises SimulatorError if that dies or hangs."""

    def __init__(
        self, config: GymnasiumConfig, fallback_limit: int | None, seed: int = 0, renders: bool = False
    ) -> None:
        """With `renders`, it is opened in the mode `rgb_array`."""
        self._child = Callee(__name__)
        self._timeout = config.step_timeout
        try:
            request = {"config": config.model_dump(), "limit": fallback_limit, "seed": seed, "renders": renders}
            handed = {"handed": np.frombuffer(handover.pack(handover.handed), np.uint8)} if handover.handed else {}
            reply, _ = self._call(request, handed, _START_SECONDS)
        except BaseException:
            self.close()
            raise
        self.spec = EnvSpec.from_json(reply["spec"])
        self.render_fps: float | None = reply["render_fps"]

    def reset(self, seed: int, episodes: int | None = None, task: Task | None = None) -> Tick:
        """Resets the copy, and waits for its first observation."""
        request = {"seed": seed, "episodes": episodes, "task": task and task.model_dump()}
        return _unpacked(*self._call(request, {}, self._timeout))

    def step(self, actions: Columns) -> Tick:
        """Steps the copy, and waits for the result."""
        return _unpacked(*self._call({}, actions, self._timeout))

    def render(self) -> Array:
        """Waits for the current frame, as [height, width, 3] bytes."""
        return self._call({"render": True}, {}, self._timeout)[1]["frame"]

    def close(self) -> None:
        """Gives the child a second to exit, and then kills it."""
        self._child.close(patience=1)

    def _call(self, request: dict[str, Any], arrays: Columns, timeout: float) -> tuple[dict[str, Any], Columns]:
        try:
            reply, arrays = _decoded(self._child.call(_encoded(request, arrays), timeout))
        except TimeoutError:
            raise SimulatorError(f"the environment did not answer within env.step_timeout ({timeout:g} s)") from None
        except EOFError as error:
            self.close()
            status = self._child.process.returncode
            raise SimulatorError(f"the environment's process ended with status {status}") from error
        if "error" in reply:
            error_type = InputError if reply["bad_input"] else RunError
            raise error_type(reply["error"])
        return reply, arrays


def _encoded(fields: dict[str, Any], arrays: Columns) -> bytes:
    contiguous = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    return json.dumps(fields).encode() + b"\n" + safetensors.numpy.save(contiguous)


def _decoded(message: bytes) -> tuple[dict[str, Any], Columns]:
    fields, _, arrays = message.partition(b"\n")
    return json.loads(fields), safetensors.numpy.load(arrays)


def _send(parent: Channel, fields: dict[str, Any], arrays: Columns) -> None:
    parent.send(_encoded(fields, arrays))


def _packed(tick: Tick) -> tuple[dict[str, Any], Columns]:
    rows = Rows.joined([tick.deciding, tick.ended] if tick.ended else [tick.deciding])
    fields = {name: list(getattr(tick, name)) for name in ("outcomes", *_PLAIN_FIELDS)}
    return fields, rows.observed | {"episodes": rows.episodes, "reward": rows.reward}


def _unpacked(fields: dict[str, Any], arrays: Columns) -> Tick:
    rows = Rows(episodes=arrays.pop("episodes"), reward=arrays.pop("reward"), observed=arrays)
    outcomes = [Outcome(*outcome) for outcome in fields["outcomes"]]
    deciding = len(rows.episodes) - len(outcomes)
    ended = rows.select(slice(deciding, None)) if outcomes else None
    return Tick(rows.select(slice(deciding)), ended, outcomes, **{name: fields[name] for name in _PLAIN_FIELDS})


def _serve(parent: Channel) -> None:
    from actor.environments.vector.choice import open_copies
    from actor.environments.viewing import open_for_video

    request, arrays = _decoded(parent.receive())
    if arrays:
        handover.unpack(arrays["handed"].tobytes())
    config = GymnasiumConfig.model_validate(request["config"])
    copy: RenderedEnvironment
    if request["renders"]:
        copy = open_for_video(config, request["limit"], request["seed"])
    else:
        copy = open_copies(config, 1, request["limit"], seed=request["seed"])
    rate = copy.metadata.get("render_fps") if request["renders"] else None
    _send(parent, {"spec": copy.spec.to_json(), "render_fps": float(rate) if isinstance(rate, Real) else None}, {})
    try:
        while True:
            request, actions = _decoded(parent.receive())
            if "render" in request:
                _send(parent, {}, {"frame": _frame(copy)})
                continue
            if request:
                task = request["task"] and Task.model_validate(request["task"])
                tick = copy.reset(request["seed"], request["episodes"], task)
            else:
                tick = copy.step(actions)
            _send(parent, *_packed(tick))
    finally:
        copy.close()


def _frame(copy: "RenderedEnvironment") -> Array:
    from actor.environments.gymnasium.frames import as_frame

    try:
        rendered = copy.render()
    except (Exception, SystemExit) as error:
        raise RunError(f"render() failed: {describe_error(error)}") from error
    return as_frame(rendered)


if __name__ == "__main__":
    parent = channel_to_parent()
    survive_unwritable_output()
    try:
        _serve(parent)
    except (EOFError, ConnectionError):
        sys.exit(0)
    except CoveyError as error:
        _send(parent, {"error": str(error), "bad_input": isinstance(error, InputError)}, {})
    except Exception:  # noqa: BLE001 (the actor raises it)
        _send(parent, {"error": f"the environment failed:\n{traceback.format_exc()}", "bad_input": False}, {})
