"""Central inference: answers many actors' calls with one run of the policy."""

import asyncio

import numpy as np

from common.data.codec import Columns
from common.data.layout import check_shapes, find_bad_value
from common.errors import MessageError
from common.policy.exported import ExportedPolicy
from learner.export.graph import ActingStep

MAX_ROWS = 65_536


class CentralInference:
    """Calls that arrive while one batch runs make up the next, so a lone caller never waits for company."""

    def __init__(self, acting: ActingStep) -> None:
        self.calls = self.batches = 0
        self._acting = acting
        self._loaded: ExportedPolicy | None = None
        self._waiting: list[tuple[Columns, asyncio.Future[tuple[Columns, ExportedPolicy]]]] = []
        self._running = asyncio.Lock()

    async def act(self, inputs: Columns, policy: ExportedPolicy) -> tuple[Columns, ExportedPolicy]:
        """Gives the policy graph's outputs for one call, and the policy that gave them."""
        rows = inputs["deterministic"].size if "deterministic" in inputs else 0
        if not 0 < rows <= MAX_ROWS or inputs.keys() != self._acting.input_columns.keys():
            raise MessageError(f"a call holds 1 to {MAX_ROWS:,} rows of {', '.join(self._acting.input_columns)}")
        check_shapes(inputs, self._acting.input_columns, rows)
        if problem := find_bad_value(inputs, self._acting.networks.spec):
            raise MessageError(problem)
        answer = asyncio.get_running_loop().create_future()
        self._waiting.append((inputs, answer))
        await asyncio.shield(self._answer_waiting(policy))  # a caller that hangs up must not strand the others
        return await answer

    async def _answer_waiting(self, policy: ExportedPolicy) -> None:
        async with self._running:
            calls, self._waiting = self._waiting, []
            if not calls:
                return
            joined = {name: np.concatenate([inputs[name] for inputs, _ in calls]) for name in calls[0][0]}
            outputs = await asyncio.to_thread(self._run, joined, policy)
            self.calls += len(calls)
            self.batches += 1
            start = 0
            for inputs, answer in calls:
                end = start + len(inputs["deterministic"])
                answer.set_result(({name: array[start:end] for name, array in outputs.items()}, policy))
                start = end

    def _run(self, inputs: Columns, policy: ExportedPolicy) -> Columns:
        if policy is not self._loaded:
            self._acting.load_variables(policy.variables)
            self._loaded = policy
        return self._acting.run(inputs)
