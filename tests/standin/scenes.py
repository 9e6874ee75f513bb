"""What the stand-in can play. A scene gives each behaviour's AgentInfoProtos, as dicts, and takes their actions."""

import itertools
import json
import sys
from pathlib import Path

import numpy as np

from standin.sensors import LAYOUTS, Buffer, Camera, Grid, Raw, Vector, floats, png


def behavior(name, continuous=0, branches=()):
    sizes = {"num_continuous_actions": continuous, "num_discrete_actions": len(branches)}
    return {"brain_name": name, "action_spec": sizes | {"discrete_branch_sizes": branches}}


class Balancer:
    """Keeps a ball on a beam with its continuous action, and names the lamp that is lit with its discrete one."""

    decisions = 30

    def __init__(self, number, rng, ids):
        self.period, self.phase, self.keeps_id = 1 + number % 3, number, number % 2
        self.rng, self.ids, self.id = rng, ids, next(ids)
        self.begin()

    def begin(self):
        self.id = self.id if self.keeps_id else next(self.ids)
        self.ball, self.speed, self.taken, self.reward = self.rng.uniform(-0.3, 0.3), 0.0, 0, 0.0
        self.mask = []
        self.lamp, self.forbidden = self.rng.permutation(3)[:2]

    def act(self, tilt, choice):
        assert -1 <= tilt <= 1
        assert choice != self.forbidden, "a masked action was taken"
        self.speed += 0.2 * (2 * self.ball + 2 * tilt)
        self.ball += 0.2 * self.speed
        self.taken, self.reward = self.taken + 1, (1 - min(1, abs(self.ball)) + (choice == self.lamp)) / 2
        self.lamp, self.forbidden = self.rng.permutation(3)[:2]

    def info(self):
        fell = abs(self.ball) > 1
        done = fell or self.taken == self.decisions
        if not done:  # an ending repeats the mask of the decision before it
            self.mask = [choice == self.forbidden for choice in range(3)]
        return {
            "id": self.id,
            "reward": self.reward,
            "done": done,
            "max_step_reached": not fell and self.taken == self.decisions,
            "action_mask": self.mask,
            "observations": [floats([self.ball, self.speed], "Ball"), floats(np.eye(3)[self.lamp], "Lamps")],
        }


class Balance:
    """A dozen agents in two teams, each at its own pace. The best return is just under 30, and a random one near 5."""

    statistics = (("Beam/Friction", 0.25, 0), ("Beam/Ticks", 1, 2))

    def __init__(self, rng):
        ids = itertools.count()
        self.teams = {f"Balance?team={team}": [Balancer(6 * team + n, rng, ids) for n in range(6)] for team in (0, 1)}

    def parameters(self, name):
        return behavior(name, 1, [3])

    def reset(self):
        self.tick, self.waiting = 0, {}
        for agent in itertools.chain(*self.teams.values()):
            agent.begin()
        return self.step({})

    def step(self, actions):
        for name, agents in self.waiting.items():
            for agent, action in zip(agents, actions.get(name, []), strict=True):
                agent.act(*action.continuous_actions, *action.discrete_actions)
        self.tick, infos = self.tick + 1, {name: [] for name in self.teams}
        for name, team in self.teams.items():
            self.waiting[name] = [agent for agent in team if (self.tick + agent.phase) % agent.period == 0]
            for agent in team:
                if (info := agent.info())["done"]:
                    infos[name].append(info)
                    agent.begin()
            infos[name] += [agent.info() for agent in self.waiting[name]]
        return infos


class Rivals(Balance):
    """The second team is a behaviour of its own, which reports how it does."""

    def __init__(self, rng):
        super().__init__(rng)
        self.teams = {"Balance?team=0": self.teams["Balance?team=0"], "Rival?team=1": self.teams["Balance?team=1"]}

    def step(self, actions):
        infos = super().step(actions)
        self.statistics = [("Rival/Reward", info["reward"], 0) for info in infos["Rival?team=1"]]
        self.statistics += [
            ("Rival/Tilt", abs(each.continuous_actions[0]), 0) for each in actions.get("Rival?team=1", [])
        ]
        return infos


class Penalties:
    """Eight pitches, on each of which a striker steers a ball at a goal while a keeper runs to meet it.

    The two teams have different observations and actions. When both play at random, the keeper saves about half.
    """

    statistics = ()
    pitches, ticks, reach = 8, 8, 0.35
    striker, keeper = "Striker?team=0", "Keeper?team=1"

    def __init__(self, rng):
        self.rng = rng

    def parameters(self, name):
        return behavior(name, 1) if name == self.striker else behavior(name, 0, [3])

    def begin(self):
        self.tick = 0
        self.balls, self.keepers = self.rng.uniform(-0.4, 0.4, (2, self.pitches))

    def reset(self):
        self.begin()
        return self.infos()

    def step(self, actions):
        pushes = [action.continuous_actions[0] for action in actions[self.striker]]
        moves = [action.discrete_actions[0] - 1 for action in actions[self.keeper]]
        self.balls = np.clip(self.balls + 0.2 * np.array(pushes), -1, 1)
        self.keepers = np.clip(self.keepers + 0.13 * np.array(moves), -1, 1)
        self.tick += 1
        if self.tick < self.ticks:
            return self.infos()
        ended = self.infos(np.where(abs(self.balls - self.keepers) > self.reach, 1.0, -1.0))
        return {name: ended[name] + begun for name, begun in self.reset().items()}

    def infos(self, goals=None):
        infos = {self.striker: [], self.keeper: []}
        for pitch, (ball, keeper) in enumerate(zip(self.balls, self.keepers, strict=True)):
            left = 1 - self.tick / self.ticks
            goal = 0 if goals is None else goals[pitch]
            seen = {self.striker: [ball, keeper, left], self.keeper: [ball - keeper, keeper]}
            for side, (name, sign) in enumerate({self.striker: 1, self.keeper: -1}.items()):
                fields = {"id": 2 * pitch + side, "reward": sign * goal, "done": goals is not None}
                infos[name].append(fields | {"observations": [floats(seen[name], "Pitch")]})
        return infos


class Cameras:
    """One agent, which sees the same five channels in every form that a player can send them in."""

    statistics = ()
    picture = np.random.default_rng(0).integers(256, size=(12, 16, 5), dtype=np.uint8)

    def __init__(self, layout):
        self.layout = layout

    def parameters(self, name):
        return behavior(name, 0, [2, 3])

    def reset(self):
        return self.step({})

    def step(self, actions):
        padded = np.dstack([self.picture, self.picture[..., :1] * 0])
        observations = [
            Raw("Raw", self.picture).message(self.layout),
            self.png([padded[..., :3], padded[..., 3:]], 5, [0, 1, 2, 3, 4, -1]),
            self.png([self.picture[..., :1].repeat(3, axis=2)], 1, [0, 0, 0]),
            floats(np.arange(21), "RayPerceptionSensor"),
            Raw("Grid", self.picture, scale=1).message(self.layout) | {"dimension_properties": []},
            floats(np.ones((2, 3)), "Buffer"),
        ]
        return {"Cameras?team=0": [{"id": 0, "observations": observations}]}

    def png(self, parts, channels, mapping):
        shape = (channels, 12, 16) if self.layout.declares_channels_first else (12, 16, channels)
        data = b"".join(map(png, parts))
        return {"shape": shape, "compression_type": 1, "compressed_data": data, "compressed_channel_mapping": mapping}


class Gallery:
    """Three agents with one of each kind of sensor. What they see follows from the tick, so a test can know it."""

    statistics = ()
    agents = 3

    def __init__(self, layout):
        self.layout = layout

    @staticmethod
    def sensors(tick, agent):
        rng = np.random.default_rng([tick, agent])

        def pixels(*shape):
            return rng.integers(256, size=shape)

        def tags(*shape):
            return 255 * rng.integers(2, size=shape)

        grey = 10 + pixels(6, 8, 1) // 2 + np.array([-7, 2, 5])  # whose mean is a whole number
        return [
            Vector("Far", 30 * rng.normal(size=3)),  # well beyond what the normaliser lets through
            Vector("Rays", rng.random(15)),
            Buffer("BufferSensor", rng.normal(size=(4, 3))),
            Raw("RawCamera", pixels(6, 8, 3)),
            Raw("Heights", rng.normal(size=(2, 3, 2)).astype(np.float32), scale=1),
            Camera("Camera", pixels(6, 8, 3)),
            Camera("GreyCamera", grey, grey=True),
            Grid("Wide", tags(5, 7, 4)),
            Grid("Walls-OneHot", tags(5, 5, 1)),
            Grid("StackingSensor_size2_GridSensor-OneHot", tags(5, 5, 1) if tick else None, tags(5, 5, 1)),
        ]

    @staticmethod
    def forbidden(tick, agent):
        return [choice == (tick + agent) % 3 for choice in range(3)] + [False, agent == 1]

    def parameters(self, name):
        return behavior(name, 2, [3, 2])

    def reset(self):
        self.tick = -1
        return self.step({})

    def step(self, actions):
        self.tick += 1
        return {"Gallery?team=0": [self.info(agent) for agent in range(self.agents)]}

    def info(self, agent):
        observations = [sensor.message(self.layout) for sensor in self.sensors(self.tick, agent)]
        return {"id": agent, "action_mask": self.forbidden(self.tick, agent), "observations": observations}


class Script:
    """Plays the messages in a JSON file: for each, a list of agents whose one observation is `sees`."""

    statistics = ()

    def __init__(self, path):
        self.messages = json.loads(Path(path).read_text())

    def parameters(self, name):
        mask = self.messages[0][0].get("action_mask")
        return behavior(name, 1, [len(mask)] if mask else [])

    def reset(self):
        self.left = iter(self.messages)
        return self.step({})

    def step(self, actions):
        infos = {}
        for agent in next(self.left, []):
            fields = {name: value for name, value in agent.items() if name not in ("sees", "of")}
            infos.setdefault(agent.get("of", "Script"), []).append(fields | {"observations": [floats([agent["sees"]])]})
        return infos


class Recording:
    """A .demo file that a real player wrote. It ignores actions, and the player quits at its end."""

    statistics = ()

    def __init__(self, path):
        from mlagents_envs.communicator_objects.agent_info_action_pair_pb2 import AgentInfoActionPairProto
        from mlagents_envs.communicator_objects.brain_parameters_pb2 import BrainParametersProto
        from mlagents_envs.communicator_objects.demonstration_meta_pb2 import DemonstrationMetaProto

        data = Path(path).read_bytes()
        steps, records = (
            DemonstrationMetaProto.FromString(next(self.messages(data, 0))).number_steps,
            self.messages(data, 33),
        )
        self.brain = BrainParametersProto.FromString(next(records))
        self.infos = [AgentInfoActionPairProto.FromString(each).agent_info for each in itertools.islice(records, steps)]

    @staticmethod
    def messages(data, at):
        while at < len(data):
            length = 0
            for shift in itertools.count(0, 7):
                length, at = length | (data[at] & 127) << shift, at + 1
                if data[at - 1] < 128:
                    break
            yield data[at : (at := at + length)]

    def parameters(self, name):
        return self.brain

    def reset(self):
        self.left = iter(self.infos)
        return self.step({})

    def step(self, actions):
        info = next(self.left, None)
        return None if info is None else {self.brain.brain_name: [info]}


def make(options, rng):
    if options.recording:
        return (Script if options.recording.endswith(".json") else Recording)(options.recording)
    scene = getattr(sys.modules[__name__], options.mlagents_scene_name)
    return scene(LAYOUTS[options.package] if scene in (Cameras, Gallery) else rng)
