"""The xarray engine: ``xarray.open_datatree(store, engine="texstore")``."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import xarray as xr
from xarray.backends import BackendEntrypoint

from texstore.errors import UsageError


class TexstoreBackend(BackendEntrypoint):
    description = "Open a texstore store's images, regions and patches"
    supports_groups = True

    def open_groups_as_dict(
        self,
        filename_or_obj: Any,
        *,
        drop_variables: str | Iterable[str] | None = None,
        version: int | None = None,
    ) -> dict[str, xr.Dataset]:
        # xarray loads this module whenever it looks for an engine, so the rest loads only now.
        from texstore.store.snapshot import Snapshot
        from texstore.store.views import view_all

        snapshot = Snapshot.open(filename_or_obj, version)
        dropped = [drop_variables] if isinstance(drop_variables, str) else list(drop_variables or ())
        groups = {
            f"/{name}": view.drop_vars(dropped, errors="ignore") for name, view in view_all(snapshot).items()
        }
        return {"/": xr.Dataset(attrs={"version": snapshot.version, **snapshot.manifest.recipe}), **groups}

    def open_datatree(
        self,
        filename_or_obj: Any,
        *,
        drop_variables: str | Iterable[str] | None = None,
        version: int | None = None,
    ) -> xr.DataTree:
        return xr.DataTree.from_dict(
            self.open_groups_as_dict(filename_or_obj, drop_variables=drop_variables, version=version)
        )

    def open_dataset(
        self,
        filename_or_obj: Any,
        *,
        drop_variables: str | Iterable[str] | None = None,
        group: str = "regions",
        version: int | None = None,
    ) -> xr.Dataset:
        groups = self.open_groups_as_dict(filename_or_obj, drop_variables=drop_variables, version=version)
        if (key := "/" + group.strip("/")) not in groups:
            raise UsageError(f"There is no group {group!r}. Choose from: {', '.join(groups)}.")
        return groups[key]
