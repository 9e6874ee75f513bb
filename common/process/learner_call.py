"""Has a short-lived process with torch answer a question about the user's algorithm or network.

So the evolver and the command line never import the user's code, and each question sees the files as they are now.
"""

import json
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from common.errors import InputError, RunError


def has_torch() -> bool:
    """Says whether this installation can load algorithms and networks. One for actors cannot."""
    return find_spec("torch") is not None


def call_learner(question: str, arguments: Mapping[str, Any]) -> str:
    """Gives the answer of `learner.questions`, or raises the InputError that it met."""
    if not has_torch():
        raise InputError("reading algorithm.file needs torch, but this is an install for actors")
    with tempfile.TemporaryDirectory() as folder:
        answer = Path(folder, "answer")
        command = [sys.executable, "-P", "-m", "learner.questions", question, str(answer)]
        done = subprocess.run(command, input=json.dumps(arguments, default=str).encode(), capture_output=True)
        if not answer.exists():
            output = done.stderr.decode(errors="replace")[-2000:]
            raise RunError(f"the process that loads your code ended with status {done.returncode}\n{output}".strip())
        text = answer.read_text(encoding="utf-8")
    if done.returncode == InputError.exit_status:
        raise InputError(text)
    return text
