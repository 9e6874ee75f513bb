"""A network of your own: covey train examples/residual_network.yaml

Define any of make_encoder, make_memory, make_policy and make_critic; Covey builds the rest. Each gets the
`network.arguments` that it names. docs/networks.md gives their shapes.
"""

from torch import Tensor, nn

from learner.networks import mlp


class Residual(nn.Module):
    """A block whose output is added to its input."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.block = nn.Sequential(nn.LayerNorm(width), mlp(width, [width], width))

    def forward(self, values: Tensor) -> Tensor:
        """Keeps the shape [N, width]."""
        return values + self.block(values)


def make_policy(inputs: int, outputs: int, width: int = 64) -> nn.Module:
    """Builds the policy as a plain MLP."""
    return mlp(inputs, [width, width], outputs)


def make_critic(inputs: int, outputs: int, width: int = 64, blocks: int = 1) -> nn.Module:
    """Builds one critic from residual blocks."""
    return nn.Sequential(nn.Linear(inputs, width), *(Residual(width) for _ in range(blocks)), nn.Linear(width, outputs))
