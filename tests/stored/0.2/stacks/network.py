from torch import nn


class Flat(nn.Linear):
    def forward(self, observation):
        return super().forward(observation["observation"][:, :, ::4, ::4].flatten(1))


def make_encoder(shapes):
    return Flat(32, 4)
