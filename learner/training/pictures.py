"""What a learner's decoder makes of its observations, as pictures for TensorBoard."""

import io

import torch
from PIL import Image
from torch import Tensor

from common.data.extra_windows import DEMONSTRATED, without_extra
from common.v1 import evolver_pb2 as pb
from learner.algorithms.base import Algorithm
from learner.auxiliaries.prediction import Prediction
from learner.data.batch import Batch, Tensors
from learner.data.demonstrations import windows_of

_EXAMPLES, _MOST_PICTURES, _LARGEST_SIDES = 6, 8, (768, 256)


def reconstructions(algorithm: Algorithm, batches: Tensors) -> list[pb.Picture]:
    """Draws, for each image in the observation, a row of originals above a row of their reconstructions."""
    if not algorithm.config.prediction.observation:
        return []
    prediction = algorithm.auxiliaries.parts["prediction"]
    device = algorithm.update_count.device
    assert isinstance(prediction, Prediction)
    batches = without_extra(batches) or windows_of(DEMONSTRATED, batches)
    batch = Batch({name: column[0, :_EXAMPLES].to(device) for name, column in batches.items()}, algorithm.needs.window)
    # Pictures are drawn by the clock, so they must leave training's random stream as it was.
    same_stream = torch.random.fork_rng([device] if device.type == "cuda" else [])
    with torch.no_grad(), same_stream, algorithm.evaluation_mode():
        pairs = prediction.reconstruct(algorithm, batch, algorithm.features(batch))
    images = [(name, pair) for name, pair in pairs.items() if pair[0].dim() == 4][:_MOST_PICTURES]
    every = batch.window.trained
    return [_picture(name, torch.cat([torch.cat(list(row[::every]), 2) for row in pair], 1)) for name, pair in images]


def _picture(name: str, grid: Tensor) -> pb.Picture:
    """Of stacked frames, the last is shown."""
    grid = grid[-3:] if len(grid) % 3 == 0 else grid[-1:].expand(3, -1, -1)
    image = Image.fromarray((grid.clamp(0, 1) * 255).byte().permute(1, 2, 0).contiguous().cpu().numpy())
    image.thumbnail(_LARGEST_SIDES)
    file = io.BytesIO()
    image.save(file, "png")
    return pb.Picture(name=f"reconstruction/{name}"[:255], png=file.getvalue(), width=image.width, height=image.height)
