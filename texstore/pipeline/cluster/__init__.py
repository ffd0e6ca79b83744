"""Start or join a Dask cluster, check its workers, and fan work out over them."""
