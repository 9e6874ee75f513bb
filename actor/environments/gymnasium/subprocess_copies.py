"""Copies of a Gymnasium environment in a child process, which runs this module.

Actions and observations pass through shared memory. The pipe carries one byte for a step, and JSON for all else.
"""

import json
import sys
import traceback
from collections.abc import Callable
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from actor.environments.group import SimulatorError
from actor.environments.gymnasium import handover, shared_rows
from actor.environments.gymnasium.step_block import STEP, StepBlock
from actor.environments.interface import Tick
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


class SubprocessCopies:
    """Runs copies of an environment in one child process. Raises SimulatorError if that dies or hangs."""

    def __init__(
        self, config: GymnasiumConfig, copies: int, fallback_limit: int | None, seed: int = 0, renders: bool = False
    ) -> None:
        """With `renders`, it is one copy in the mode `rgb_array`."""
        self._child = Callee(__name__)
        self._timeout = config.step_timeout
        self._is_stepping = False
        self._notes: list[str] = []
        try:
            request = {"config": config.model_dump(), "copies": copies, "limit": fallback_limit, "seed": seed}
            handed = handover.pack(handover.handed) if handover.handed else b""
            reply, _ = _decoded(self._call(_encoded(request | {"renders": renders}, handed), _START_SECONDS))
            self.spec = EnvSpec.from_json(reply["spec"])
            self.render_fps: float | None = reply["render_fps"]
            self.copies: int = reply["copies"]
            self.is_vector: bool = reply["is_vector"]
            self._block = StepBlock(self.spec, self.copies)
            self._share_memory()
        except BaseException:
            self.close()
            raise

    def reset(self, seed: int, episodes: int | None = None, task: Task | None = None) -> Tick:
        """Resets the copies, and waits for their first observations."""
        request = {"seed": seed, "episodes": episodes, "task": task and task.model_dump()}
        if self._is_stepping:
            self.step({})
        tick = self._block.unpack_tick(self._call(_encoded(request), self._timeout))
        notes = [*tick.notes, *self._notes]
        self._notes = []
        return tick._replace(notes=notes)

    def begin_step(self, actions: Columns) -> None:
        """Lets the child start on a step, whose result `step` then waits for."""
        self._child.send(self._block.pack_actions(actions))
        self._is_stepping = True

    def step(self, actions: Columns) -> Tick:
        """Steps the copies, unless that has begun, and waits for the result."""
        if not self._is_stepping:
            self.begin_step(actions)
        self._is_stepping = False
        return self._block.unpack_tick(self._answer(self._child.receive, self._timeout))

    def render(self) -> Array:
        """Waits for the current frame, as [height, width, 3] bytes."""
        reply, pixels = _decoded(self._call(_encoded({"render": True}), self._timeout))
        return np.frombuffer(pixels, np.uint8).reshape(reply["shape"])

    def close(self) -> None:
        """Gives the child a second to exit, and then kills it."""
        self._child.close(patience=1)

    def _share_memory(self) -> None:
        try:
            block = shared_rows.NewBlock(self._block.size)
        except OSError as error:
            failure = describe_error(error)
        else:
            try:
                failure = _decoded(self._call(_encoded({"attach": block.address}), _START_SECONDS))[0]["failure"]
            finally:
                block.withdraw()
            if not failure:
                self._block.use(block.memory)
                return
        self._notes.append(f"env.subprocess uses pipes, which are slower, since memory cannot be shared: {failure}")

    def _call(self, request: bytes, timeout: float) -> bytes:
        return self._answer(lambda seconds: self._child.call(request, seconds), timeout)

    def _answer(self, wait: Callable[[float], bytes], timeout: float) -> bytes:
        try:
            reply = wait(timeout)
        except TimeoutError:
            raise SimulatorError(f"the environment did not answer within env.step_timeout ({timeout:g} s)") from None
        except EOFError as error:
            self.close()
            status = self._child.process.returncode
            raise SimulatorError(f"the environment's process ended with status {status}") from error
        if reply.startswith(b'{"error"'):
            fields, _ = _decoded(reply)
            error_type = InputError if fields["bad_input"] else RunError
            raise error_type(fields["error"])
        return reply


def _encoded(fields: dict[str, Any], data: bytes = b"") -> bytes:
    return json.dumps(fields).encode() + b"\n" + data


def _decoded(message: bytes) -> tuple[dict[str, Any], bytes]:
    fields, _, data = message.partition(b"\n")
    return json.loads(fields), data


def _serve(parent: Channel) -> None:
    from actor.environments.vector.choice import open_copies
    from actor.environments.viewing import open_for_video

    request, handed = _decoded(parent.receive())
    if handed:
        handover.unpack(handed)
    config = GymnasiumConfig.model_validate(request["config"])
    copies: RenderedEnvironment
    if request["renders"]:
        copies = open_for_video(config, request["limit"], request["seed"])
    else:
        copies = open_copies(config, request["copies"], request["limit"], seed=request["seed"])
    try:
        rate = copies.metadata.get("render_fps") if request["renders"] else None
        facts = {"spec": copies.spec.to_json(), "copies": copies.copies, "is_vector": copies.is_vector}
        parent.send(_encoded(facts | {"render_fps": float(rate) if isinstance(rate, Real) else None}))
        _answer_requests(parent, copies)
    finally:
        copies.close()


def _answer_requests(parent: Channel, copies: "RenderedEnvironment") -> None:
    block = StepBlock(copies.spec, copies.copies)
    deciding = 0
    while True:
        message = parent.receive()
        request = {} if message.startswith(STEP) else _decoded(message)[0]
        if "render" in request:
            frame = _frame(copies)
            parent.send(_encoded({"shape": frame.shape}, frame.tobytes()))
        elif "attach" in request:
            parent.send(_encoded({"failure": _attach(block, request["attach"])}))
        else:
            if request:
                task = request["task"] and Task.model_validate(request["task"])
                tick = copies.reset(request["seed"], request["episodes"], task)
            else:
                tick = copies.step(block.unpack_actions(message, deciding))
            deciding = len(tick.deciding.episodes)
            parent.send(block.pack_tick(tick))


def _attach(block: StepBlock, address: str) -> str | None:
    try:
        block.use(shared_rows.attach(address, block.size))
    except OSError as error:
        return describe_error(error)
    return None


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
        parent.send(_encoded({"error": str(error), "bad_input": isinstance(error, InputError)}))
    except Exception:  # noqa: BLE001 (the actor raises it)
        parent.send(_encoded({"error": f"the environment failed:\n{traceback.format_exc()}", "bad_input": False}))
