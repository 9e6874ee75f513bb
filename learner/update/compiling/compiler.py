"""Moves an engine to a faster update once there is one, or says once why there will not be."""

import json
import logging
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from common.process.tree import ProcessTree
from learner.assembly import UserCode
from learner.update.compiling.cuda_graph import GraphedStep
from learner.update.compiling.library import CompiledStep, Signature, library_path, source_digest
from learner.update.compiling.loop import LOAD_ERRORS, CompiledLoop, cpp_compiler
from learner.update.engine import Engine

# A build takes about half a minute of one core, so a run that may be over sooner is better off without it.
_PATIENCE_SECONDS = 12

log = logging.getLogger(__name__)


class Compiler:
    """Loads a cached build of the update, or makes one in another process while training goes on."""

    def __init__(self, engine: Engine, code: UserCode, known_obstacle: str | None = None) -> None:
        self._engine = engine
        self._code = code
        self._config = engine.algorithm.config
        self._library = library_path(self._config, engine.algorithm.spec, code)
        self._build: ProcessTree | None = None
        self._is_decided = False
        if obstacle := known_obstacle or self._obstacle():
            self._stay_eager(obstacle)
        elif engine.device.type == "cuda":
            engine.faster_step = GraphedStep(engine.step)
            self._is_decided = True
        elif self._library.exists():
            self._load()
        elif not shutil.which(cpp_compiler()):
            self._stay_eager("no C++ compiler was found; with g++ installed, small networks train up to 4 times faster")

    def poll(self, training_seconds: float) -> bool:
        """Starts or finishes a build when it is time, and says whether to train now. Only `always` ever waits."""
        if self._is_decided:
            return True
        waits = self._config.learner.compile == "always"
        if self._build is None and (waits or training_seconds >= _PATIENCE_SECONDS):
            self._start_build()
        if self._build and (status := self._build.poll()) is not None:
            if status:
                lines = Path(self._scratch.name, "log").read_text("utf-8", "replace").strip().splitlines()
                errors = [line for line in lines if "Error" in line and not line.startswith(" ")] or lines
                self._stay_eager(f"compiling it failed: {errors[-1][:300] if errors else f'status {status}'}")
            else:
                self._load()
            self.close()
        return self._is_decided or not waits

    def close(self) -> None:
        """Ends the build, if one is under way."""
        build, self._build = self._build, None
        if build:
            build.kill_tree()
            build.communicate()
            self._scratch.cleanup()

    def _obstacle(self) -> str | None:
        if self._config.learner.compile == "never":
            return "learner.compile is never"
        if self._config.deterministic and self._config.learner.compile != "always":
            return "a deterministic run is compiled only with learner.compile: always, since the results differ"
        if self._engine.step.combine:
            return "it is spread over several processes"
        if self._engine.device.type == "cuda":
            is_doubtful = self._code and self._config.learner.compile != "always"
            return "your own code is put in a CUDA graph only with learner.compile: always" if is_doubtful else None
        return None

    def _start_build(self) -> None:
        try:
            self._library.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            self._stay_eager(f"cannot write {self._library.parent} ({error.strerror}); set COVEY_CACHE_DIR")
            return
        try:
            self._launch_build()
        except OSError as error:  # as on a full disk
            self._stay_eager(f"cannot start to compile it ({error.strerror})")

    def _launch_build(self) -> None:
        self._scratch = tempfile.TemporaryDirectory(prefix="covey-compile-", ignore_cleanup_errors=True)
        scratch = Path(self._scratch.name)
        job = {
            "config": self._config.model_dump_json(),
            "spec": self._engine.algorithm.spec.to_json(),
            "paths": self._code.paths,
            "digests": {part: file.digest for part, file in self._code.files.items()},
            "library": self._library,
            "source": source_digest(),
        }
        (scratch / "job").write_text(json.dumps(job, default=str), encoding="utf-8")
        with (scratch / "log").open("wb") as output:
            self._build = ProcessTree(
                [sys.executable, "-P", "-m", "learner.update.compiling.build", scratch / "job"],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                env=os.environ | {"TMPDIR": str(scratch), "TORCHINDUCTOR_CACHE_DIR": str(scratch / "inductor")},
            )
        log.info("compiling the update in the background")

    def _load(self) -> None:
        engine = self._engine
        try:
            signature = Signature.read(self._library)
            step = CompiledStep(engine.step, self._library)
        except (RuntimeError, OSError, ValueError) as error:
            self._stay_eager(f"cannot load {self._library}, which may be deleted: {str(error)[:300]}")
            return
        if signature.speed_up < 1 and self._config.learner.compile != "always":
            self._stay_eager(f"compiled, it has only {signature.speed_up:.2f} of its speed")
            return
        engine.faster_step = step
        self._is_decided = True
        log.info("the update is compiled from here on")
        if reason := signature.why_no_loop or self._load_loop():
            log.info("Python calls it for each batch, and not once for a whole message: %s", reason)

    def _load_loop(self) -> str | None:
        """Gives the reason if it cannot."""
        try:
            self._engine.faster_loop = CompiledLoop(self._engine.step, self._library)
        except LOAD_ERRORS as error:
            return str(error)[:300]
        return None

    def _stay_eager(self, reason: str) -> None:
        log.info("the update stays eager: %s", reason)
        self._is_decided = True
