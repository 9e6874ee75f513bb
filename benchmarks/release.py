"""The code of release 0.1, taken from this checkout's history."""

import subprocess
from io import BytesIO
from pathlib import Path
from zipfile import ZipFile

RELEASE = "2cc72be"
_FOLDERS = ("actor", "common", "covey", "evolver", "learner", "replay", "configs")


def unpack_release(folder: Path) -> None:
    """Writes the release's packages and presets into a folder. Raises CalledProcessError if git lacks the commit."""
    command = ["git", "archive", "--format=zip", RELEASE, *_FOLDERS]
    archive = subprocess.run(command, cwd=Path(__file__).parents[1], stdout=subprocess.PIPE, check=True)
    with ZipFile(BytesIO(archive.stdout)) as files:
        files.extractall(folder)
