"""Run the HTTP service in a thread."""

import contextlib
import errno
import os
import socket
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

import uvicorn

from texstore.backends import Location, choose_store
from texstore.errors import TexstoreError, UsageError
from texstore.flows.watch import Watch
from texstore.settings import find_state_folder, keep_secret
from texstore.web.app import create_app
from texstore.web.guards import is_loopback

MIN_TOKEN_LENGTH = 16
_UVICORN: dict[str, Any] = {
    "log_config": None,
    "log_level": "warning",
    "access_log": False,
    "server_header": False,
    "proxy_headers": False,
    "ws": "none",
    "timeout_keep_alive": 75,  # longer than clients' own, so that none writes to a closing connection
    "timeout_graceful_shutdown": 3,
}


def find_token_file() -> Path:
    return find_state_folder() / "token"


def read_token() -> str:
    """Give the token of this user's servers: TEXSTORE_TOKEN, or else one that is made once and kept."""
    if given := os.environ.get("TEXSTORE_TOKEN"):
        return _check_token(given, "TEXSTORE_TOKEN")
    file = find_token_file()
    try:
        return _check_token(keep_secret(file), str(file))
    except OSError as error:
        raise TexstoreError(
            f"{file}: cannot keep the token there ({error.strerror}). "
            "Set XDG_STATE_HOME to a folder of your own, or TEXSTORE_TOKEN to a long secret."
        ) from error


def _check_token(token: str, source: str) -> str:
    if len(token) < MIN_TOKEN_LENGTH or not all("!" <= letter <= "~" for letter in token):
        raise UsageError(
            f"{source}: a token needs at least {MIN_TOKEN_LENGTH} ASCII letters, digits or signs, and no "
            "spaces. `openssl rand -hex 24` makes one."
        )
    return token


@contextlib.contextmanager
def serving_http(
    store: Location | None,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    token: str | Literal[False] | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    watch: Watch | None = None,
) -> Iterator[str]:
    """Serve from a thread for the length of the block, and give the address. Port 0 picks a free one.

    Clients need the `token`, which is `read_token()` by default. False, on loopback only, lets in every
    account on the machine. `workers` or `scheduler` is where retraining runs. `watch` tells the status
    of the schedules that run beside the server.
    """
    secret = None if token is False else _check_token(token, "token") if token else read_token()
    with _listen(host, port, secret) as listener:
        app = create_app(choose_store(store), token=secret, workers=workers, scheduler=scheduler, watch=watch)
        server = uvicorn.Server(uvicorn.Config(app, **_UVICORN))
        address = _address_of(listener)
        thread = threading.Thread(target=server.run, args=([listener],), name="texstore-http", daemon=True)
        thread.start()
        try:
            while not server.started:
                thread.join(0.005)
                if not thread.is_alive():
                    raise TexstoreError(f"{address}: the HTTP service did not start. The log says why.")
            yield address
        finally:
            server.should_exit = True
            thread.join()


def _listen(host: str, port: int, token: str | None) -> socket.socket:
    if not 0 <= port < 2**16:
        raise UsageError(f"port is {port}; it must be from 0 to 65535.")
    try:
        family, _, _, _, address = min(socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM))
        if not token and not is_loopback(str(address[0])):
            raise UsageError(
                f"{host} can be reached from other machines, so it needs a token. "
                "Leave out --no-token, or serve on 127.0.0.1."
            )
        listener = socket.create_server(address, family=family, backlog=1024)
    except (OSError, UnicodeError) as error:
        if getattr(error, "errno", None) == errno.EADDRINUSE:
            raise TexstoreError(
                f"Port {port} on {host} is in use. Stop what listens there, or choose another with --port."
            ) from None
        raise UsageError(f"Cannot listen on {host!r}, port {port} ({error}). Check the address.") from None
    # Connections inherit this. Without it, each reply on a kept-alive one waits 40 ms for an ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _address_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)  # browsers do not open "every interface"
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
