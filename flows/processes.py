"""Processes that end, with all that they started, when the process that started them does.

A child's standard input is a pipe from its parent. The system closes it however the parent ends.
"""

import contextlib
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence

from texstore.errors import TexstoreError

GRACE_SECONDS = 10
SETTLED_SECONDS = 300


class Child:
    """Runs a module, whose `main` calls `follow_parent` first, and starts it again if it dies."""

    def __init__(
        self,
        role: str,
        module: str,
        arguments: Sequence[str],
        env: Mapping[str, str],
        fds: Sequence[int] = (),
    ) -> None:
        self._role, self._env, self._fds = role, env, fds
        self._command = [sys.executable, "-P", "-m", module, *arguments]
        self._failures = 0
        self._start()

    def _start(self) -> None:
        self._started = time.monotonic()
        self._process = subprocess.Popen(
            self._command,
            stdin=subprocess.PIPE,
            env=self._env,
            pass_fds=self._fds,
            start_new_session=True,  # a group of its own, which Ctrl-C does not reach
        )

    def revive(self) -> None:
        if (status := self._process.poll()) is None:
            return
        self._kill()
        failed_early = status > 0 and time.monotonic() - self._started < SETTLED_SECONDS
        self._failures = self._failures + 1 if failed_early else 0
        if self._failures == 3:
            raise TexstoreError(f"{self._role} keeps failing as it starts. Its messages are above.")
        print(f"{self._role} ended with status {status}; starting it again.", file=sys.stderr)
        self._start()

    def stop(self) -> None:
        try:
            self._process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(GRACE_SECONDS)
        finally:
            self._kill()

    def _kill(self) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.communicate()


def follow_parent() -> None:
    """In a child: kill this process and those that it started as soon as the parent is gone."""

    def wait() -> None:
        while os.read(0, 1024):
            pass
        os.killpg(os.getpid(), signal.SIGKILL)

    threading.Thread(target=wait, daemon=True).start()
