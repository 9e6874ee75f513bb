"""Commands that make and read demonstrations."""

import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from covey.cli import flags
from covey.cli.flags import option, path_option
from covey.cli.local import interrupt_on_signals


def record(
    source: Annotated[
        str, typer.Argument(metavar="RUN|CONFIG", help="A run, or with --policy a config or an environment id.")
    ],
    policy: Annotated[
        str | None,
        typer.Option("--policy", help="A run, random, or a function such as bots.py:steer. Default: RUN's own."),
    ] = None,
    episodes: Annotated[int, option("--episodes", "Episodes to record.", min=1, max=1_000_000)] = 20,
    out: Annotated[Path, path_option("--out", "The folder to add them to.")] = Path("shown"),
    assignments: flags.TaskSet = None,
    checkpoint: flags.Which = "best",
    sample: Annotated[bool, option("--sample", "Sample a run's actions, instead of taking the likeliest.")] = False,
    render: Annotated[bool, option("--render", "Show the episodes in a window.")] = False,
    seed: Annotated[int, option("--seed", "Seeds the episodes.", min=0)] = 0,
    unity_path: flags.UnityPath = None,
    editor: flags.Editor = False,
) -> None:
    """Play a policy, and keep its episodes as demonstrations."""
    interrupt_on_signals()
    from common.config.sources import parse_assignments
    from covey.demonstrations import recording
    from covey.output.display import printable

    recorded = recording.record(
        source,
        policy,
        episodes,
        out,
        seed=seed,
        sample=sample,
        checkpoint=checkpoint,
        overrides=parse_assignments(assignments or []),
        render=render,
        unity_path=unity_path,
        editor=editor,
    )
    for note in recorded.notes:
        print(printable(note), file=sys.stderr)
    print(printable(f"Recorded {recorded}, in {out}"))


def demonstrations(
    path: Annotated[str, typer.Argument(metavar="PATH", help="Anything that demonstrations.path can name.")],
    out: Annotated[Path | None, path_option("--out", "Add the episodes to this folder, in Covey's own format.")] = None,
    minari: Annotated[
        str | None, option("--minari", "Write them as the Minari dataset with this id.", metavar="ID")
    ] = None,
    as_json: flags.Json = False,
) -> None:
    """Check demonstrations and describe them, or write them in another format."""
    from covey.demonstrations.logs import write_demonstrations
    from covey.demonstrations.reading import read_demonstrations
    from covey.output.display import printable

    found = read_demonstrations(path)
    spec = found.spec
    written = [write_demonstrations(out, found).path] if out else []
    written += [found.to_minari(minari)] if minari else []
    report = {
        "episodes": len(found),
        "terminated": sum(episode.terminated for episode in found),
        "truncated": sum(episode.truncated for episode in found),
        "steps": found.steps,
        "mean_return": found.mean_return,
        "returns": found.returns,
        "observation_space": str(spec.observation),
        "action_space": str(spec.action),
        "action_masks": spec.masked,
        "notes": found.notes,
        "written": list(map(str, written)),
    }
    endings = f"{report['terminated']:,} terminated and {report['truncated']:,} truncated"
    lines = [
        ("episodes", f"{found}; {endings}"),
        ("observation", str(spec.observation)),
        ("action", f"{spec.action}{', with masks' if spec.masked else ''}"),
        *(("note", note) for note in found.notes),
        *(("written to", str(each)) for each in written),
    ]
    print(json.dumps(report) if as_json else "\n".join(f"{name:<13}{printable(text)}" for name, text in lines))


COMMANDS: dict[str, Callable[..., None]] = {"record": record, "demonstrations": demonstrations}
