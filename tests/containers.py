"""A Compose project of this checkout, on a base image that needs no registry."""

import json
import os
import shutil
import ssl
import subprocess
import tempfile
import uuid
from pathlib import Path

ROOT = Path(__file__).parents[1]
STAND_IN = "covey-test-base"


def succeeds(*command):
    return bool(shutil.which(command[0])) and subprocess.run(command, capture_output=True).returncode == 0


def compose_command():
    return next((words for words in (["docker", "compose"], ["docker-compose"]) if succeeds(*words, "version")), None)


def obstacle():
    if not succeeds("docker", "info"):
        return "no Docker engine answers"
    if not compose_command():
        return "Compose is not installed"
    if not (succeeds("docker", "image", "inspect", STAND_IN) or (shutil.which("debootstrap") and os.getuid() == 0)):
        return "building the base image needs debootstrap, and root"
    return None


def build_stand_in():
    """Debian with a Python whose pip may install, as in the official image. It trusts what this machine trusts."""
    if succeeds("docker", "image", "inspect", STAND_IN):
        return
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder, "root")
        packages = "--include=python3,python3-venv,ca-certificates"
        subprocess.run(["debootstrap", "--variant=minbase", packages, "bookworm", root], check=True)
        subprocess.run(["chroot", root, "/usr/bin/python3", "-m", "venv", "/usr/local"], check=True)
        trusted = "/etc/ssl/certs/ca-certificates.crt"
        shutil.copyfile(ssl.get_default_verify_paths().cafile or trusted, f"{root}{trusted}")
        subprocess.run(["tar", "-C", root, "-cf", f"{root}.tar", "."], check=True)
        settings = ["ENV PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", f"ENV PIP_CERT={trusted}"]
        changes = [word for setting in settings for word in ("--change", setting)]
        subprocess.run(["docker", "import", *changes, f"{root}.tar", STAND_IN], check=True)


class Project:
    def __init__(self, port, dashboard_port):
        self._command = [*compose_command(), "--project-name", f"covey-test-{uuid.uuid4().hex[:8]}"]
        self.variables = {
            "COVEY_BASE_IMAGE": STAND_IN,
            "COVEY_IMAGE": "covey-test",
            "COVEY_BUILD_NETWORK": "host",
            "COVEY_PUBLISH": f"127.0.0.1:{port}",
            "COVEY_PUBLISH_DASHBOARD": f"127.0.0.1:{dashboard_port}",
        }

    def __enter__(self):
        return self

    def __exit__(self, *_):
        print(self("logs", "--no-color", "--tail", "30"))
        self("down", "--volumes", "--timeout", "1")

    def __call__(self, *arguments):
        done = subprocess.run(
            [*self._command, *arguments], cwd=ROOT, env=os.environ | self.variables, capture_output=True, text=True
        )
        assert done.returncode == 0, (done.stdout + done.stderr)[-6000:]
        return done.stdout

    def containers(self, *services):
        """What `docker inspect` says of each."""
        return json.loads(subprocess.check_output(["docker", "inspect", *self("ps", "-a", "-q", *services).split()]))
