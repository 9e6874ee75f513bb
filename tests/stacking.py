"""Made-up frame stacks, as chunks, with a plain record of every observation."""

import itertools
from dataclasses import replace

import numpy as np

from common.config.loading import load_config
from common.data.chunks import RUNNING, TERMINATED, TRUNCATED, Chunks
from common.data.layout import Layout
from common.data.spaces import Space
from common.data.spec import EnvSpec

SIDE = 16
# How a stack is made of its frames, and their shape and dtype.
FORMS = {
    "first": (np.stack, (SIDE, SIDE), "uint8"),
    "last": (lambda frames: np.stack(frames, -1), (SIDE, SIDE), "uint8"),
    "newest first": (lambda frames: np.stack(frames[::-1]), (17, 19), "uint8"),
    "colour": (np.stack, (SIDE, SIDE, 3), "uint8"),
    "colour, channels first": (np.concatenate, (3, SIDE, SIDE), "uint8"),
    "colour, channels last": (lambda frames: np.concatenate(frames, -1), (SIDE, SIDE, 3), "uint8"),
    "colour, stack last": (lambda frames: np.stack(frames, -1), (SIDE, SIDE, 3), "uint8"),
    "floats": (lambda frames: np.stack(frames, -1), (SIDE, 17), "float32"),
    "booleans": (np.stack, (17, 17), "bool"),
}
IMAGE = "observation/image"
TAG = "observation/tag"


class Player:
    """Plays copies side by side. `oddness` is how often an observation is not quite the stack that it should be."""

    def __init__(self, form="first", copies=3, lengths=(40,), padding="reset", oddness=0.0, seed=0, shades=256):
        self.join, self.frame_shape, self.dtype = FORMS[form]
        self.lengths, self.padding, self.oddness, self.shades = lengths, padding, oddness, shades
        self.random = np.random.default_rng(seed)
        self.record = []
        self.frame_bytes = self.frame().nbytes
        self.numbers = itertools.count()
        self.live = [self.begin() for _ in range(copies)]
        image = Space(kind="box", shape=self.record[0].shape, dtype=self.dtype)
        parts = (image, Space(kind="box", shape=(1,), dtype="int64"))
        action = Space(kind="categories", dtype="int64", sizes=(2,), starts=(0,))
        self.spec = EnvSpec(observation=Space(kind="dict", keys=("image", "tag"), parts=parts), action=action)

    def frame(self):
        values = self.random.integers(2 if self.dtype == "bool" else self.shades, size=self.frame_shape)
        return values.astype(self.dtype)

    def begin(self):
        first = self.frame()
        pad = {"reset": lambda: first, "zero": lambda: np.zeros_like(first), "other": self.frame}[self.padding]
        copy = {"episode": next(self.numbers), "step": 0, "length": self.random.choice(self.lengths)}
        return self.observe(copy | {"frames": [pad(), pad(), pad(), first]})

    def observe(self, copy):
        stack = self.join(copy["frames"])
        if self.random.random() < self.oddness:
            if self.random.random() < 0.5:
                stack = self.join([self.frame() for _ in range(4)])
            else:
                stack.reshape(-1).view(np.uint8)[self.random.integers(stack.size) * stack.itemsize] ^= 1
        self.record.append(stack)
        return copy | {"tag": len(self.record) - 1}

    def chunks(self, steps=4):
        """The next steps of every copy."""
        found = []
        for place in range(len(self.live)):
            left = steps
            while left:
                copy = self.live[place]
                first, tags = copy["step"], [copy["tag"]]
                while left and copy["step"] < copy["length"]:
                    copy = self.observe(
                        copy | {"step": copy["step"] + 1, "frames": [*copy["frames"][1:], self.frame()]}
                    )
                    tags.append(copy["tag"])
                    left -= 1
                ending = RUNNING if copy["step"] < copy["length"] else (TERMINATED, TRUNCATED)[copy["episode"] % 2]
                found.append((copy["episode"], first, ending, tags))
                self.live[place] = copy if ending == RUNNING else self.begin()
        episodes, firsts, endings, tags = zip(*found, strict=True)
        lengths = np.int32([len(each) - 1 for each in tags])
        tags = np.concatenate(tags)
        columns = {IMAGE: self.seen(tags), TAG: tags[:, None], "reward": np.ones(lengths.sum(), np.float32)}
        columns["discrete"] = np.zeros((lengths.sum(), 1), np.int32)
        return Chunks(np.int64(episodes), np.int64(firsts), lengths, np.int8(endings), columns)

    def seen(self, tags):
        return np.stack([self.record[tag] for tag in tags.ravel()]).reshape(*tags.shape, *self.record[0].shape)

    def check(self, columns):
        """Every image must be, bit for bit, the one that its tag names."""
        images, expected = np.asarray(columns[IMAGE]), self.seen(columns[TAG][..., 0])
        assert (images.shape, images.dtype) == (expected.shape, expected.dtype)
        assert images.tobytes() == expected.tobytes()

    def setup(self, capacity=500, **overrides):
        settings = {"algorithm.name": "dqn", "algorithm.batch_size": 16, "env.copies": 1}
        if "algorithm.name" not in overrides:
            settings |= {"replay.capacity": capacity, "replay.min_size": 1, "replay.samples_per_insert": None}
        config = load_config("toys:Picture-v0", settings | overrides)
        return config, Layout.of(config, self.spec)


def uncut(layout):
    """The same layout, for a table that holds every row whole."""
    plain = replace(layout)
    vars(plain)["cuts"] = {}
    return plain


def all_windows(table):
    starts = np.flatnonzero(table.sampler.holds)
    return table.storage.windows(starts[np.argsort(table.storage.ids(starts))])
