"""The built-in image encoders, and the preparation of images."""

import numpy as np
import pytest
import torch
from offline import toy_config
from torch.nn import functional

from common.data.spaces import Space
from common.data.spec import EnvSpec
from common.errors import InputError
from common.policy.runtime import OnnxRuntime
from learner.assembly import UserCode, build_algorithm
from learner.data.dummy import dummy_batches
from learner.export.graph import ActingStep
from learner.networks import ImageEncoder
from learner.networks.inputs import Inputs
from learner.training.member import Member

CHOICE = Space(kind="categories", shape=(), dtype="int64", sizes=(3,), starts=(0,))


def image_spec(shape, dtype, layout, low=0, high=255):
    image = Space(kind="box", shape=shape, dtype=dtype, layout=layout, low=(low,), high=(high,))
    return EnvSpec(observation=image, action=CHOICE)


GRID = image_spec((10, 10, 4), "bool", "channels_last", high=1)
FRAMES = image_spec((4, 84, 84), "uint8", "channels_first")


@pytest.mark.parametrize(
    ("cnn", "spec", "shapes"),
    [
        ("minatar", GRID, [(16, 4, 3, 3), (128, 1024)]),
        ("board", GRID, [(32, 4, 3, 3), (32, 32, 3, 3), (128, 3200)]),
        ("light", FRAMES, [(16, 4, 8, 8), (32, 16, 4, 4), (256, 2592)]),
    ],
)
def test_an_encoder_has_its_documented_layers_and_is_exported_as_it_was_trained(cnn, spec, shapes):
    network = {"cnn": cnn, "hidden": [], "center_images": True}
    config = toy_config("Constant", algorithm__name="pqn", algorithm__batch_size=2, network=network)
    member = Member(config, spec, UserCode(config), torch.device("cpu"))
    algorithm = member.engine.algorithm
    assert [each.shape for each in algorithm.trunk.parameters() if each.dim() > 1] == shapes

    member.engine.update(dummy_batches(config, spec, 1, np.random.default_rng(0)))
    acting = ActingStep(algorithm)
    inputs = acting.dummy_inputs(50, np.random.default_rng(1)) | {"deterministic": np.ones((50, 1), bool)}
    assert member.policy().variables["inputs.parts.0.mean_image.mean"].any()
    np.testing.assert_equal(OnnxRuntime(member.policy()).run(inputs)["discrete"], acting.run(inputs)["discrete"])


def test_the_nature_cnn_still_computes_what_its_stored_weights_mean():
    encoder, images = ImageEncoder((3, 44, 52), "nature"), torch.rand(2, 3, 44, 52)
    weights, values = encoder.state_dict(), images
    for layer, stride in [(0, 4), (2, 2), (4, 1)]:
        values = functional.conv2d(values, weights[f"{layer}.weight"], weights[f"{layer}.bias"], stride).relu()
    values = functional.linear(values.flatten(1), weights["7.weight"], weights["7.bias"])
    torch.testing.assert_close(encoder(images), functional.layer_norm(values, (256,)).tanh(), atol=1e-4, rtol=0)


def test_an_image_that_is_too_small_is_refused():
    config = toy_config("Constant", network__cnn="light")
    with pytest.raises(InputError, match=r"network.cnn: the light CNN needs images of at least 20 pixels"):
        build_algorithm(config, GRID)


def test_centring_removes_a_fixed_background_and_leaves_the_raw_images_alone():
    inputs = Inputs(image_spec((1, 4, 4), "float32", "channels_first", low=-1, high=1), True, center_images=True)
    images = (2 * torch.rand(1, 1, 4, 4) - 1).repeat(4, 1, 1, 1)
    images[:, 0, 0, 0] = torch.tensor([1.0, -1, -1, -1])
    before = images.clone()
    inputs.observe({"observation": images[:1]})
    inputs.observe({"observation": images[1:]})
    expected = torch.zeros_like(images)
    expected[:, 0, 0, 0] = torch.tensor([0.75, -0.25, -0.25, -0.25])
    torch.testing.assert_close(inputs({"observation": images})["observation"], expected)
    assert torch.equal(images, before)


def test_the_memory_format_of_prepared_images_does_not_change_their_values():
    frames = {"observation": torch.randint(256, (3, 4, 84, 84), dtype=torch.uint8)}
    plain, interleaved = (Inputs(FRAMES, True, center_images=True, channels_last=each) for each in (False, True))
    for inputs in (plain, interleaved):
        inputs.observe(frames)
    assert plain(frames)["observation"].is_contiguous()
    assert interleaved(frames)["observation"].is_contiguous(memory_format=torch.channels_last)
    torch.testing.assert_close(interleaved(frames), plain(frames))
