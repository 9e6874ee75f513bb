"""Reads a replay dump as episodes."""

import json
from collections import defaultdict
from pathlib import Path

import numpy as np

from common.checksums import read_metadata
from common.data.codec import Columns
from common.data.layout import Layout
from common.data.spec import EnvSpec
from common.files import check_format
from common.policy.batches import unscale_actions
from covey.demonstrations.episodes import Episode, checked_episode
from covey.demonstrations.folders import explaining_damage
from replay.persistence import dump


def read_dump(path: Path) -> list[Episode]:
    """Gives its episodes, the oldest first. One that was under way, or partly overwritten, gives what it has."""
    with explaining_damage(path):
        header = json.loads(read_metadata(path)[dump.METADATA_KEY])
        check_format(path, header["format"], dump.FORMAT)
        spec = EnvSpec.from_json(json.dumps(header["spec"]))
        layout = Layout.plain(spec)
        episodes = []
        parts: defaultdict[str, list[np.ndarray]] = defaultdict(list)
        for piece in dump.read_pieces(path, layout):
            columns = {name: np.asarray(piece[name]) for name in layout.per_observation}
            steps: Columns = unscale_actions(spec, piece) | {"reward": piece["reward"].astype(np.float64)}
            step = 0
            for index, (length, ending) in enumerate(
                zip(piece["length"].tolist(), piece["ending"].tolist(), strict=True)
            ):
                repeated = int(bool(parts))  # a piece that goes on with an episode starts with its last observation
                for name, column in columns.items():
                    parts[name].append(column[step + index + repeated : step + index + length + 1])
                for name, column in steps.items():
                    parts[name].append(column[step : step + length])
                step += length
                if ending:
                    whole = {name: np.concatenate(each) for name, each in parts.items()}
                    episodes.append(checked_episode(f"{path}, episode {piece['episode'][index]}", spec, whole, ending))
                    parts.clear()
    return episodes
