"""Run the HTTP service in a thread."""

from __future__ import annotations

import contextlib
import errno
import socket
import threading
from collections.abc import Iterator

import uvicorn

from texstore.errors import TexstoreError, UsageError
from texstore.storage import Location, choose_store
from texstore.web.app import create_app
from texstore.web.guards import is_loopback

MIN_TOKEN_LENGTH = 16


@contextlib.contextmanager
def serving_http(
    store: Location | None,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    token: str | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
) -> Iterator[str]:
    """Serve from a thread for the length of the block, and give the address. Port 0 picks a free one.

    `workers` or `scheduler` is where retraining runs.
    """
    with _listen(host, port, token) as listener:
        server = _configure(store, token, workers, scheduler)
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


def _configure(
    store: Location | None, token: str | None, workers: int | None, scheduler: str | None
) -> uvicorn.Server:
    app = create_app(choose_store(store), token=token, workers=workers, scheduler=scheduler)
    return uvicorn.Server(
        uvicorn.Config(
            app,
            log_config=None,
            log_level="warning",
            access_log=False,
            server_header=False,
            proxy_headers=False,
            ws="none",
            timeout_keep_alive=75,  # longer than clients' own, so that none writes to a closing connection
            timeout_graceful_shutdown=3,
        )
    )


def _listen(host: str, port: int, token: str | None) -> socket.socket:
    if token and not (len(token) >= MIN_TOKEN_LENGTH and all("!" <= letter <= "~" for letter in token)):
        raise UsageError(
            f"A token needs at least {MIN_TOKEN_LENGTH} ASCII letters, digits or signs, and no spaces. "
            "`openssl rand -hex 24` makes one."
        )
    if not 0 <= port < 2**16:
        raise UsageError(f"port is {port}; it must be from 0 to 65535.")
    try:
        family, _, _, _, address = min(socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM))
        if not token and not is_loopback(str(address[0])):
            raise UsageError(
                f"{host} can be reached from other machines, so it needs a token. "
                "Set TEXSTORE_TOKEN to a long secret, or serve on 127.0.0.1."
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
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
