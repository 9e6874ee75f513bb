"""Shows a run's progress in a Jupyter notebook, as one output that is redrawn in place."""

import time
from collections import deque
from html import escape
from typing import Any

from common.runs.summary import Summary, show_return
from covey.output.display import Progress, Status, headline, printable

_REDRAW_SECONDS = 0.4
_MOST_POINTS = 400
_WIDTH, _HEIGHT, _MARGIN = 560, 110, 64
_STYLES = {"": "opacity:.75", "yellow": "color:#b26a00", "bold": "font-weight:600"}


class NotebookProgress(Progress):
    """Draws a bar, the evaluation returns so far and the latest messages. It may be updated from any thread."""

    def __init__(self, advice: bool = True) -> None:
        from IPython.display import DisplayHandle

        super().__init__(quiet=True, advice=advice)
        self._output: Any = DisplayHandle()
        self._title: list[str] = []
        self._messages: deque[tuple[str, str]] = deque(maxlen=4)
        self._warnings: deque[tuple[str, str]] = deque(maxlen=8)  # kept apart, since messages would push them out
        self._status: Status | None = None
        self._curve: list[tuple[int, float]] = []
        self._has_ended = False
        self._next_redraw = 0.0
        self._output.display({"text/plain": "Starting"}, raw=True)

    def say(self, text: str, style: str = "") -> None:
        """Adds a line. Those from before the first status stay at the top."""
        if style == "yellow":
            self._warnings.append((printable(text), style))
        elif self._status is None and not style:
            self._title.append(printable(text))
        else:
            self._messages.append((printable(text), style))
        self._redraw()

    def show(self, status: Status) -> None:
        """Takes in a status from the evolver."""
        self._status = status
        run = status["run"]
        if run["eval_return"] is not None and (not self._curve or self._curve[-1][1] != run["eval_return"]):
            if len(self._curve) >= _MOST_POINTS:
                del self._curve[1::2]
            self._curve.append((_position(run), run["eval_return"]))
        self.show_events(status)
        if time.monotonic() >= self._next_redraw:
            self._redraw()

    def conclude(self, status: Status) -> None:
        """Takes in the last status of a run that has ended."""
        self.show(status)

    def fail(self, cause: str) -> None:
        """Says that the run has failed, in its own output."""
        self.say(f"The run has failed: {cause.splitlines()[0]}", "yellow")

    def close(self) -> None:
        """Leaves the last picture in the notebook, without the speeds that no longer hold."""
        self._has_ended = True
        self._redraw()

    def _next_step(self, summary: Summary) -> str:
        folder = repr(str(summary.run_dir))
        if summary.status == "interrupted":
            return f"covey.train(run_dir={folder}, resume=True)"
        return f"covey.evaluate({folder})"

    def _redraw(self) -> None:
        self._next_redraw = time.monotonic() + _REDRAW_SECONDS
        now = [(headline(self._status), "bold")] if self._status and not self._has_ended else []
        above = [(text, "") for text in self._title]
        below = [*now, *self._warnings, *self._messages]
        html = "".join([*map(_line, above), self._bar(), _chart(self._curve_until_now()), *map(_line, below)])
        plain = "\n".join(text for text, _ in (*above, *below))
        # The class keeps MathJax from reading the text between two dollar signs as a formula.
        html = f'<div class="tex2jax_ignore mathjax_ignore" style="font:13px/1.5 sans-serif">{html}</div>'
        self._output.update({"text/html": html, "text/plain": plain}, raw=True)

    def _curve_until_now(self) -> list[tuple[int, float]]:
        """A score that equals the last adds no point, so the curve is drawn on to the current step."""
        if not (self._curve and self._status):
            return []
        return [*self._curve, (_position(self._status["run"]), self._curve[-1][1])]

    def _bar(self) -> str:
        run = self._status["run"] if self._status else {}
        if (share := run.get("progress")) is None:
            return ""
        bar = f'<progress value="{share:.4f}" max="1" style="width:{_WIDTH - 160}px;max-width:60%"></progress>'
        return f"<div>{bar} {share:.0%} of stop.{run['progress_limit']}</div>"


def _line(message: tuple[str, str]) -> str:
    text, style = message
    return f'<div style="white-space:pre-wrap;{_STYLES[style]}">{escape(text)}</div>'


def _chart(curve: list[tuple[int, float]]) -> str:
    """Draws the evaluation returns by environment steps, as SVG."""
    if not curve:
        return ""
    last = curve[-1][0] or 1
    low = min(value for _, value in curve)
    high = max(value for _, value in curve)
    top, bottom, right = 8, _HEIGHT - 20, _WIDTH - 8
    x_scale = (right - _MARGIN) / last
    y_scale = (bottom - top) / (high - low or 1)
    points = " ".join(f"{_MARGIN + x_scale * steps:.1f},{top + y_scale * (high - value):.1f}" for steps, value in curve)
    labels = [
        (_MARGIN - 6, top + 4, show_return(high)),
        (_MARGIN - 6, bottom + 4, show_return(low)),
        (right, _HEIGHT - 4, f"evaluation return, to step {last:,}"),
    ]
    return (
        f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" width="{_WIDTH}" style="max-width:100%" font-size="11" role="img">'
        f'<path d="M{_MARGIN} {top}V{bottom}H{right}" fill="none" stroke="currentColor" opacity=".3"/>'
        f'<polyline points="{points}" fill="none" stroke="#2a78d6" stroke-width="2"/>'
        + "".join(f'<text x="{x}" y="{y}" text-anchor="end" fill="currentColor">{text}</text>' for x, y, text in labels)
        + "</svg>"
    )


def _position(run: Status) -> int:
    return int(run["updates" if run.get("offline") else "env_steps"])
