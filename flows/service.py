"""Keep an archive's schedules running: the Prefect server, if none is configured, and the dispatcher."""

from __future__ import annotations

import contextlib
import json
import os
import re
import sys
import tempfile
import time
from pathlib import Path
from typing import NoReturn

import locket
import xxhash
from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.settings import get_current_settings

from texstore.backends import absolute
from texstore.errors import NotReadyError, TexstoreError, UsageError
from texstore.pipeline.ingest.recipe import choose_recipe
from texstore.reports import say
from texstore.settings import find_state_folder
from texstore.store.snapshot import Snapshot

from .archive import Archive, ClusterTable, load_archive
from .engine import explaining_server_errors
from .own_server import running_server
from .processes import Child
from .watch import Watch


def prepare_archive(file: str, *, store: str | None, workers: int | None, scheduler: str | None) -> Archive:
    """Read the file, let the options override it, and find what would fail every run."""
    if os.name != "posix":
        raise UsageError("Schedules need Linux or macOS. On Windows, use WSL or the Compose file.")
    archive = load_archive(file)
    if store is not None:
        archive = archive.model_copy(update={"store": absolute(store)})
    if workers or scheduler:
        cluster = ClusterTable.model_construct(workers=workers, scheduler=scheduler)
        archive = archive.model_copy(update={"cluster": cluster})
    with contextlib.suppress(NotReadyError):
        stored = Snapshot.open(archive.store).manifest.recipe
        choose_recipe(archive.store, stored, **archive.recipe.model_dump(exclude={"sets"}))
    if get_current_settings().api.url:
        with explaining_server_errors(), get_client(sync_client=True) as client:
            client.hello()
    return archive


def name_after(store: str) -> str:
    """Name a store's deployments and home folder: two stores may have the same last name."""
    stem = re.sub(r"[^A-Za-z0-9]+", "-", Path(store).stem)[:40].strip("-") or "store"
    return f"{stem}-{xxhash.xxh32_hexdigest(os.fsencode(store))}"


def serve_schedules(file: str, archive: Archive, watch: Watch) -> NoReturn:
    """Run until interrupted. However this process ends, those that it started end too."""
    name = watch.deployment = name_after(archive.store)
    watch.sources = [source.photos for source in archive.sources if source.photos]
    home = Path(archive.prefect.home or find_state_folder() / name)
    home.mkdir(0o700, parents=True, exist_ok=True)
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(locket.lock_file(str(home / "serve.lock"), timeout=0))
        except locket.LockError:
            raise TexstoreError(
                f"{home}: another `texstore serve` runs its schedules from this folder. Stop that one first."
            ) from None
        children, env = [], dict(os.environ)
        if get_current_settings().api.url:
            watch.client = get_client(sync_client=True)
        else:
            server = stack.enter_context(running_server(home, archive.prefect.port))
            children, env = [server.child], server.env
            watch.client = SyncPrefectClient(
                env["PREFECT_API_URL"],
                auth_string=env["PREFECT_API_AUTH_STRING"],
                httpx_settings={"trust_env": False},
            )
            say(
                [f"Prefect is starting at {server.url}. Its password is in {server.password_file}"],
                sys.stderr,
            )
        task = {
            "name": name,
            "archive": absolute(file),
            "store": archive.store,
            **archive.cluster.model_dump(),
        }
        # In the shared temporary folder, Prefect's runner needs a folder that another user may own.
        scratch = stack.enter_context(
            tempfile.TemporaryDirectory(prefix="texstore-", ignore_cleanup_errors=True)
        )
        env = env | {"TMPDIR": scratch}
        dispatcher = Child("The dispatcher of runs", f"{__package__}.dispatch", [json.dumps(task)], env)
        stack.callback(dispatcher.stop)
        while True:
            time.sleep(0.5)
            for child in [*children, dispatcher]:
                child.revive()
