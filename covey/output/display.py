"""Shows a run's status on a terminal, or as plain lines in a log."""

import os
import re
import shlex
import sys
import time
from collections import deque
from datetime import timedelta
from typing import Any

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from common.config.environments import NO_ENVIRONMENT
from common.runs.summary import Summary, show_return

Status = dict[str, Any]

_LINE_SECONDS = 10


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """Discards output once nobody reads it, as after Ctrl-C on `covey train | tee`, so that the run goes on."""
        self.quiet = True
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


class Progress:
    """Shows a local run's progress, as a live bar on a terminal and otherwise as a line every ten seconds."""

    def __init__(self, quiet: bool, advice: bool = True, in_background: bool = False) -> None:
        """A run that is `in_background` has no bar, which would cover the caller's own output."""
        self._in_background = in_background
        self._console = _Console(quiet=quiet, markup=False, highlight=False, emoji=False, soft_wrap=True)
        self._live: Live | None = None
        if self._console.is_terminal and not (in_background or self._console.is_jupyter):
            self._live = Live(console=self._console, auto_refresh=False, transient=True)
        self._since = time.time()
        self._last_event = 0
        self._next_line = 0.0
        self._advice = advice
        self._lost_episodes = 0
        self._lacks_environment = False
        self._recent_warnings: deque[str] = deque(maxlen=8)

    def say(self, text: str, style: str = "") -> None:
        """Prints a line above the progress bar, in a style that Rich knows."""
        self._console.print(printable(text), style=style)

    def show(self, status: Status) -> None:
        """Prints the new events in a status from the evolver, and updates the progress."""
        run = status["run"]
        self._lacks_environment = run["env"] == NO_ENVIRONMENT
        self.show_events(status)
        if self._live:
            self._live.start()
            bar = ProgressBar(1, run["progress"] or 0, width=60)
            self._live.update(Group(bar, Text(""), Text(headline(status))), refresh=True)
        elif (
            run["steps_per_second"] or run["updates_per_second"] or run.get("evaluations")
        ) and time.monotonic() >= self._next_line:
            self._next_line = time.monotonic() + _LINE_SECONDS
            self.say(headline(status))

    def show_events(self, status: Status) -> None:
        """Prints the events in a status that have not been printed yet."""
        self._lost_episodes = int(status["run"]["counters"].get("environment_failures", 0))
        for event in status["events"]:
            if event["id"] > self._last_event and event["time"] >= self._since:
                if event["level"] == "warning":
                    self._warn(f"{event['source']}: {event['text']}")
                elif event["source"] == "evolver":
                    self.say(event["text"])
            self._last_event = max(self._last_event, event["id"])

    def conclude(self, status: Status) -> None:
        """Takes in the last status of a run that has ended."""
        self.show_events(status)

    def fail(self, cause: str) -> None:
        """Says that the run has failed, even if `quiet`, unless the caller is waiting for it and so gets the error."""
        if self._in_background:
            print(printable(f"The run has failed: {cause}"), file=sys.stderr)

    def finish(self, summary: Summary) -> None:
        """Prints how the run ended, and which command to run next."""
        self.close()
        score = "no evaluation"
        if summary.rating is not None:
            ratings = [f"{each.rating:z,.0f} for {name}" for name, each in summary.policies.items()]
            score = f"rating {', '.join(ratings)} at its best,"
        elif summary.eval_return is not None:
            score = f"return {show_return(summary.eval_return)} at its best,"
        steps = f"{summary.env_steps:,} steps, " if summary.env_steps or not summary.updates else ""
        self.say(
            f"{summary.status.capitalize()}: {score} after {steps}{summary.updates:,} updates "
            f"and {summary.seconds:,.1f} s of training",
            "bold",
        )
        if self._lost_episodes:
            logs = summary.run_dir / "logs"
            self.say(
                f"The environment failed in {self._lost_episodes:,} episodes; see the actors' logs in {logs}", "yellow"
            )
        if self._advice:
            self.say(f"The run is in {summary.run_dir}. Next: {self._next_step(summary)}")

    def close(self) -> None:
        """Removes the progress bar from the terminal."""
        if self._live:
            self._live.stop()

    def _next_step(self, summary: Summary) -> str:
        run = shlex.quote(str(summary.run_dir))
        if summary.status == "interrupted":
            return f"covey train --resume --run-dir {run}"
        if self._lacks_environment:
            return f"covey export {run}"
        return f"covey eval {run}" if summary.rating is None else f"covey match {run} random"

    def _warn(self, text: str) -> None:
        if text not in self._recent_warnings:
            self._recent_warnings.append(text)
            self.say(text, "yellow")


def in_notebook() -> bool:
    """Says whether this process is a Jupyter kernel."""
    return Console().is_jupyter


def headline(status: Status) -> str:
    """Returns one line that sums up a run's progress, or says what it is waiting for."""
    run = status["run"]
    if run["waiting_for"]:
        return f"waiting for: {', '.join(run['waiting_for'])}"
    parts = [] if run.get("offline") else [f"{run['env_steps']:,} steps ({run['steps_per_second']:,.0f}/s)"]
    parts.append(f"{run['updates']:,} updates ({run['updates_per_second']:,.0f}/s)")
    if run.get("rating") is not None:
        parts.append(f"rating {run['rating']:z,.0f}")
    elif run["eval_return"] is not None:
        parts.append(f"return {show_return(run['eval_return'])}")
    if lesson := run.get("lesson"):
        parts.append(f"lesson {lesson['number']} of {lesson['lessons']}")
    for evaluation in run.get("evaluations", [])[:1]:
        parts.append("evaluating: {episodes} of {wanted} episodes, {steps:,} steps".format(**evaluation))
    if run["generation"]:
        parts.append(f"generation {run['generation']}")
    if run["seconds_left"] is not None:
        time_left = timedelta(seconds=round(min(run["seconds_left"], 1e9)))
        parts.append(f"at most {time_left} left")
    if run["bottleneck"]:
        parts.append(f"bottleneck: {run['bottleneck']}")
    if run["state"] != "running":
        parts.append(run["state"])
    return " | ".join(parts)


def print_status(status: Status) -> None:
    """Prints the output of `covey status`: the run, its members, its processes and its latest warnings."""
    console = Console(markup=False, highlight=False, emoji=False)
    run = status["run"]
    console.print(printable(f"{run['algorithm']} on {run['env']}: {run['state']}"), style="bold")
    console.print(headline(status), soft_wrap=True)
    in_game = [key for key in ("policy", "rating") if any(each.get(key) is not None for each in status["members"])]
    keys = ("id", "state", "learner", "actors", "updates", "train_return", "eval_return", *in_game)
    members = [[member[key] for key in keys] for member in status["members"]]
    console.print(_table(" ".join(["member state learner actors updates training evaluation", *in_game]), members))
    processes = [
        [
            each["id"],
            each["host"],
            str(each["pid"]),
            "alive" if each["alive"] else "silent",
            each["member"],
            each["rate"],
        ]
        for each in status["processes"]
        if not each["left"]
    ]
    console.print(_table("process host pid state member rate/s", processes))
    warnings = [event for event in status["events"] if event["level"] == "warning"]
    for event in warnings[-5:]:
        when = time.strftime("%b %d %H:%M:%S", time.localtime(event["time"]))
        console.print(printable(f"{when} {event['source']}: {event['text']}"), style="yellow")


def _table(headings: str, rows: list[list[Any]]) -> Table:
    table = Table(*headings.split(), box=None, pad_edge=False, title=" ")
    for row in rows:
        table.add_row(*(Text(_cell(value)) for value in row))
    return table


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return show_return(value)
    if isinstance(value, int):
        return f"{value:,}"
    return "-" if value is None else printable(value)


def printable(text: str) -> str:
    """Replaces control characters, so that text from other machines cannot drive the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "?", text)
