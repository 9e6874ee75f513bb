from torch import nn


def make_encoder(shapes):
    return Encoder(shapes["observation"][0])


class Encoder(nn.Module):
    def __init__(self, size):
        super().__init__()
        self.layer = nn.Linear(size, 4)

    def forward(self, observation):
        return self.layer(observation["observation"]).tanh()
