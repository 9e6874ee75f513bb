"""A run's status on a terminal, or as plain lines in a log."""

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

from common.runs.summary import Summary, show_return

Status = dict[str, Any]

_LINE_SECONDS = 10


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """Nobody reads the output any more, as after Ctrl-C on `covey train | tee`. That must not end the run."""
        self.quiet = True
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


class Progress:
    def __init__(self, quiet: bool, advice: bool = True) -> None:
        self._console = _Console(quiet=quiet, markup=False, highlight=False, emoji=False, soft_wrap=True)
        self._live = (
            Live(console=self._console, auto_refresh=False, transient=True) if self._console.is_terminal else None
        )
        self._since, self._last_event, self._next_line = time.time(), 0, 0.0
        self._advice, self._lost_episodes = advice, 0
        self._recent_warnings: deque[str] = deque(maxlen=8)

    def say(self, text: str, style: str = "") -> None:
        self._console.print(_printable(text), style=style)

    def show(self, status: Status) -> None:
        run = status["run"]
        self._lost_episodes = int(run["counters"].get("environment_failures", 0))
        for event in status["events"]:
            if event["id"] > self._last_event and event["time"] >= self._since:
                if event["level"] == "warning":
                    self._warn(f"{event['source']}: {event['text']}")
                elif event["source"] == "evolver":
                    self.say(event["text"])
            self._last_event = max(self._last_event, event["id"])
        if self._live:
            self._live.start()
            self._live.update(
                Group(ProgressBar(1, run["progress"] or 0, width=60), Text(""), Text(headline(status))), refresh=True
            )
        elif run["steps_per_second"] and time.monotonic() >= self._next_line:
            self._next_line = time.monotonic() + _LINE_SECONDS
            self.say(headline(status))

    def finish(self, summary: Summary) -> None:
        self.close()
        score = (
            "no evaluation"
            if summary.eval_return is None
            else f"return {show_return(summary.eval_return)} at its best,"
        )
        self.say(
            f"{summary.status.capitalize()}: {score} after {summary.env_steps:,} steps, {summary.updates:,} updates "
            f"and {summary.seconds:,.1f} s of training",
            "bold",
        )
        if self._lost_episodes:
            logs = summary.run_dir / "logs"
            self.say(
                f"The environment failed in {self._lost_episodes:,} episodes; see the actors' logs in {logs}", "yellow"
            )
        if self._advice:
            command = "train --resume --run-dir" if summary.status == "interrupted" else "eval"
            self.say(f"The run is in {summary.run_dir}. Next: covey {command} {shlex.quote(str(summary.run_dir))}")

    def close(self) -> None:
        if self._live:
            self._live.stop()

    def _warn(self, text: str) -> None:
        if text not in self._recent_warnings:
            self._recent_warnings.append(text)
            self.say(text, "yellow")


def headline(status: Status) -> str:
    run = status["run"]
    if run["waiting_for"]:
        return f"waiting for: {', '.join(run['waiting_for'])}"
    parts = [
        f"{run['env_steps']:,} steps ({run['steps_per_second']:,.0f}/s)",
        f"{run['updates']:,} updates ({run['updates_per_second']:,.0f}/s)",
        run["eval_return"] is not None and f"return {show_return(run['eval_return'])}",
        run["generation"] and f"generation {run['generation']}",
        run["seconds_left"] is not None and f"at most {timedelta(seconds=round(min(run['seconds_left'], 1e9)))} left",
        run["bottleneck"] and f"bottleneck: {run['bottleneck']}",
        run["state"] != "running" and run["state"],
    ]
    return " | ".join(part for part in parts if part)


def print_status(status: Status) -> None:
    console, run = Console(markup=False, highlight=False, emoji=False), status["run"]
    console.print(_printable(f"{run['algorithm']} on {run['env']}: {run['state']}"), style="bold")
    console.print(headline(status), soft_wrap=True)
    members = [
        [member[key] for key in ("id", "state", "learner", "actors", "updates", "train_return", "eval_return")]
        for member in status["members"]
    ]
    console.print(_table("member state learner actors updates training evaluation", members))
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
    for event in [event for event in status["events"] if event["level"] == "warning"][-5:]:
        console.print(_printable(f"{event['source']}: {event['text']}"), style="yellow")


def _table(headings: str, rows: list[list[Any]]) -> Table:
    table = Table(*headings.split(), box=None, pad_edge=False, title=" ")
    for row in rows:
        table.add_row(*(Text(_cell(value)) for value in row))
    return table


def _cell(value: Any) -> str:
    if isinstance(value, int | float):
        return show_return(value) if isinstance(value, float) else f"{value:,}"
    return "-" if value is None else _printable(value)


def _printable(text: str) -> str:
    """Text from other machines must not be able to drive the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "?", text)
