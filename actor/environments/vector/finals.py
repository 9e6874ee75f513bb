"""Recovers the last observations of episodes whose copies were reset in the same step."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from actor.environments.doubts import Doubts
from actor.environments.interface import Rows
from actor.environments.vector import infos, masks, wrappers
from actor.environments.vector.simulator import Simulator
from common.data.codec import Array, Columns
from common.data.observing import flat_mask, write_row


class FinalObservations:
    """Reads them from the infos of one simulator, and tells the user if they are missing or look wrong."""

    def __init__(self, simulator: Simulator, doubts: Doubts) -> None:
        self._simulator = simulator
        self._doubts = doubts
        self._skipping_wrapper = wrappers.that_skips_final_observations(simulator.env)
        self._has_checked = False

    def read(self, info: Mapping[str, Any], rows: Array) -> Columns | None:
        """Gives those of these copies, if `info` holds them."""
        final = next((info[key] for key in infos.FINAL_OBSERVATION_KEYS if info.get(key) is not None), None)
        if final is None or self._skipping_wrapper:
            return None
        simulator = self._simulator
        if _is_listed(final):
            unmasked = simulator.spec.model_copy(update={"masked": False})
            observed = Rows.blank(unmasked, len(rows)).observed
            for place, row in enumerate(rows):
                write_row(unmasked, observed, place, final[row], None)
        else:
            observed = {name: column[rows] for name, column in simulator.columns(final, simulator.copies).items()}
        if simulator.masks:
            observed["mask"] = self._masks(final, info, rows)
        return observed

    def report_missing(self) -> None:
        """Says that a truncated episode had none."""
        cause = f'{self._simulator.name} resets in the same step without info["final_obs"]'
        if self._skipping_wrapper:
            cause = f'{self._skipping_wrapper} changes observations, but not info["final_obs"]'
        self._doubts.add(
            f"{cause}, so the last step of a truncated episode counts in its return, but is not trained on"
        )

    def check(self, before: Columns, last: Columns, first: Columns) -> None:
        """Looks, once, at whether `last` is really the next episode's `first`. `before` is the step before it."""
        if self._has_checked:
            return
        self._has_checked = True
        names = self._simulator.spec.observations
        is_first = all(np.array_equal(last[name], first[name]) for name in names)
        if is_first and not all(np.array_equal(last[name], before[name]) for name in names):
            self._doubts.add(
                f'info["final_obs"] of {self._simulator.name} equals the next episode\'s first observation; if the '
                "reset overwrites it, truncated episodes bootstrap from the wrong one, so give a copy"
            )

    def _masks(self, final: Any, info: Mapping[str, Any], rows: Array) -> Array:
        """A method speaks of the new episode by now, so then every action counts as legal."""
        spec = self._simulator.spec
        found = self._simulator.masks
        assert found
        if isinstance(found.source, tuple) and _is_listed(final):
            return np.stack([flat_mask(spec, found.read(final[row], {})) for row in rows])
        last = infos.final_info(info) or {}
        batch = None if found.source == "action_masks" else found.read(final, last)
        return masks.legal_actions(spec, batch, last, self._simulator.copies)[0][rows]


def _is_listed(final: Any) -> bool:
    """Says whether it has an observation or None for each copy, and is not one batch."""
    return isinstance(final, list) or (isinstance(final, np.ndarray) and final.dtype == object)
