"""The Prefect server that `texstore serve` starts when none is configured."""

from __future__ import annotations

import contextlib
import os
import secrets
import socket
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from texstore.errors import TexstoreError

from .tether import Child, follow_parent

_DEFAULTS = {
    # Prefect keeps every run for ever unless told, and an archive makes a hundred a day.
    "PREFECT_SERVER_SERVICES_DB_VACUUM_ENABLED": "events,flow_runs",
    "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
}


class Server(NamedTuple):
    child: Child
    url: str
    password_file: Path
    env: dict[str, str]  # with which a process reaches it


@contextlib.contextmanager
def running_server(home: Path, port: int) -> Iterator[Server]:
    """Start one on loopback that keeps its records in `home`. It takes some seconds more to answer."""
    password_file = home / "password"
    password = _read_password(password_file)
    try:
        # Bound here and handed down, so that the port stays ours while the server starts or restarts.
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise TexstoreError(
            f"The Prefect server cannot listen on port {port} ({os.strerror(error.errno or 0)}). "
            "Choose another under [prefect] in the archive file."
        ) from error
    with listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        inherited = {
            name: value for name, value in os.environ.items() if not name.startswith("PREFECT_PROFILE")
        }
        env = _DEFAULTS | inherited
        env |= {
            "PREFECT_HOME": str(home),
            "PREFECT_API_URL": f"{url}/api",
            "PREFECT_UI_STATIC_DIRECTORY": str(home / "ui"),
            # Whoever can start runs can run code, and loopback keeps out neither other users nor web pages.
            "PREFECT_API_AUTH_STRING": password,
            "PREFECT_SERVER_API_AUTH_STRING": password,
            "PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS": url,
        }
        child = Child("The Prefect server", __name__, [str(listener.fileno())], env, [listener.fileno()])
        try:
            yield Server(child, url, password_file, env)
        finally:
            child.stop()


def _read_password(file: Path) -> str:
    file.touch(0o600)
    if not file.read_text("utf-8").strip():
        file.write_text(f"texstore:{secrets.token_urlsafe(24)}\n", "utf-8")
    return file.read_text("utf-8").strip()


def main() -> None:
    follow_parent()
    import uvicorn
    from prefect.server.api.server import create_app

    config = uvicorn.Config(create_app(final=True), log_level="warning", timeout_graceful_shutdown=2)
    server = uvicorn.Server(config)
    server.run([socket.socket(fileno=int(sys.argv[1]))])
    sys.exit(0 if server.started else 1)


if __name__ == "__main__":
    main()
