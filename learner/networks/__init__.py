"""Networks, composed as inputs, encoder, memory and heads. These parts are also there for a `network.file` to use."""

from learner.networks.decoders import ImageDecoder
from learner.networks.encoders import Encoder, ImageEncoder, RayEncoder
from learner.networks.layers import mlp
from learner.networks.memory import Memory

__all__ = ["Encoder", "ImageDecoder", "ImageEncoder", "Memory", "RayEncoder", "mlp"]
