"""The Prefect servers that texstore starts when none is configured: for schedules, or for one process's runs.

Each has a password. Whoever can start runs can run code, and loopback keeps out neither other accounts nor
web pages.
"""

import atexit
import contextlib
import functools
import os
import secrets
import socket
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import httpx
from prefect import settings
from prefect.context import FlowRunContext, TaskRunContext

from texstore.errors import TexstoreError
from texstore.settings import keep_secret

from .processes import Child, follow_parent

_DEFAULTS = {
    # Prefect keeps every run for ever unless told, and an archive makes a hundred a day.
    "PREFECT_SERVER_SERVICES_DB_VACUUM_ENABLED": "events,flow_runs",
    "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
}
_starting = threading.Lock()


class Server(NamedTuple):
    child: Child
    url: str
    password_file: Path
    env: dict[str, str]  # with which a process reaches it


@contextlib.contextmanager
def running_server(home: Path, port: int) -> Iterator[Server]:
    """Start one on loopback that keeps its records in `home`. It takes some seconds more to answer."""
    password_file = home / "password"
    password = keep_secret(password_file, "texstore:")
    try:
        # Bound here and handed down, so that the port stays ours while the server starts or restarts.
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise TexstoreError(
            f"The Prefect server cannot listen on port {port} ({os.strerror(error.errno or 0)}). "
            "Choose another under [prefect] in the archive file."
        ) from error
    with listener:
        inherited = {
            name: value for name, value in os.environ.items() if not name.startswith("PREFECT_PROFILE")
        }
        places = {"PREFECT_HOME": str(home), "PREFECT_UI_STATIC_DIRECTORY": str(home / "ui")}
        child, url, env = _start(listener, password, _DEFAULTS | inherited | places)
        try:
            yield Server(child, url, password_file, env)
        finally:
            child.stop()


def _start(listener: socket.socket, password: str, env: dict[str, str]) -> tuple[Child, str, dict[str, str]]:
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    env = env | {
        "PREFECT_API_URL": f"{url}/api",
        "PREFECT_API_AUTH_STRING": password,
        "PREFECT_SERVER_API_AUTH_STRING": password,
        "PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS": url,
    }
    return Child("The Prefect server", __name__, [str(listener.fileno())], env, [listener.fileno()]), url, env


@contextlib.contextmanager
def ensuring_server() -> Iterator[None]:
    """Send the block's runs to this process's temporary server, unless they have a server already."""
    changes: dict[Any, Any] = {}
    if not (settings.get_current_settings().api.url or FlowRunContext.get() or TaskRunContext.get()):
        with _starting:
            # It has no UI, so Prefect must print no link to one.
            changes = {settings.PREFECT_API_AUTH_STRING: _make_password(), settings.PREFECT_UI_URL: ""}
            if os.name == "posix":
                changes[settings.PREFECT_API_URL] = _await_temporary_server()
            else:  # a socket cannot be handed down, so Prefect starts the server
                changes[settings.PREFECT_SERVER_API_AUTH_STRING] = _make_password()
                changes[settings.PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS] = 180
    with settings.temporary_settings(changes):
        yield


@functools.cache
def _make_password() -> str:
    return f"texstore:{secrets.token_hex(24)}"


@functools.cache
def _start_temporary_server() -> tuple[Child, str]:
    """Like Prefect's own, it has no UI, runs no schedules, and records runs in the user's Prefect home."""
    listener = socket.create_server(("127.0.0.1", 0))
    atexit.register(listener.close)
    current = settings.get_current_settings().to_environment_variables(exclude_unset=True)
    env = os.environ | current | {"PREFECT__SERVER_EPHEMERAL": "1", "PREFECT_SERVER_UI_ENABLED": "false"}
    child, url, _ = _start(listener, _make_password(), env)
    atexit.register(child.stop)
    print("No Prefect API is configured, so a temporary server is starting.", file=sys.stderr)
    return child, f"{url}/api"


def _await_temporary_server() -> str:
    child, api = _start_temporary_server()
    while True:
        child.revive()
        with contextlib.suppress(httpx.TransportError):
            httpx.get(f"{api}/health", timeout=2, trust_env=False)
            return api


def main() -> None:
    follow_parent()
    os.umask(0o077)  # its records name photos, and its home may be a folder that others can enter
    import uvicorn
    from prefect.server.api.server import create_app

    config = uvicorn.Config(create_app(final=True), log_level="warning", timeout_graceful_shutdown=2)
    server = uvicorn.Server(config)
    server.run([socket.socket(fileno=int(sys.argv[1]))])
    sys.exit(0 if server.started else 1)


if __name__ == "__main__":
    main()
