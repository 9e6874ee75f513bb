"""The keys of the algorithm that only imitates."""

from typing import Annotated, Literal

from pydantic import Field

from common.config.algorithms.base import AlgorithmConfig, BatchSize, Setup
from common.config.keys import Key
from common.config.values import Count, Positive, Whole
from common.data.needs import DataNeeds
from common.data.window import Window

_BATCH_SHAPE = Key(changes_shapes=True, scope="cloning")


class BcConfig(AlgorithmConfig):
    """The keys of `bc`."""

    only_imitates = True

    name: Literal["bc"] = "bc"
    """Behaviour cloning: supervised learning of the actions in `demonstrations.path`, for any action space."""
    batch_size: Annotated[BatchSize | None, _BATCH_SHAPE] = None
    """Windows in each update. Without memory a window is one step. Default: 256, or 16 with memory."""
    sequence_length: Annotated[Annotated[Count, Field(le=1024)] | None, _BATCH_SHAPE] = None
    """Consecutive steps trained on in each window, which is how far back a memory learns. Default: 1, or 32."""
    burn_in: Annotated[Annotated[Whole, Field(le=1024)] | None, Key(scope="cloning")] = None
    """Steps before those, which only warm the memory. Default: 0, or 4 with memory."""
    min_std: Positive = 0.2
    """The least std that the policy learns, before the tanh, so that an algorithm that starts from it can explore."""

    def fill_defaults(self, setup: Setup) -> None:
        """Makes windows long enough for a memory, if there is one."""
        self.batch_size = self.batch_size or (16 if setup.recurrent else 256)
        self.sequence_length = self.sequence_length or (32 if setup.recurrent else 1)
        if self.burn_in is None:
            self.burn_in = min(4, self.sequence_length) if setup.recurrent else 0

    def data_needs(self) -> DataNeeds:
        """Asks for windows that look no further than their own steps."""
        window = Window(self.burn_in or 0, self.sequence_length or 1, 1)
        return DataNeeds(table="replay", window=window, batch_size=self.batch_size or 1)
