"""The process supervisor of a player. It ends the player when standard input closes.

That happens however the actor dies, even of SIGKILL.
"""

import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress


def _end(player: "subprocess.Popen[bytes]") -> None:
    player.kill()
    if sys.platform != "win32":
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(player.pid, signal.SIGKILL)  # with whatever it started


def _main() -> None:
    try:
        player = subprocess.Popen(sys.argv[1:], stdin=subprocess.DEVNULL, start_new_session=True)
    except OSError as error:
        sys.exit(f"cannot run {sys.argv[1]}: {error.strerror}")

    def follow_actor() -> None:
        os.read(0, 1)
        _end(player)

    threading.Thread(target=follow_actor, daemon=True).start()
    status = player.wait()
    _end(player)
    os._exit(status if status >= 0 else 128 - status)


if __name__ == "__main__":
    _main()
