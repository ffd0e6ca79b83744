"""Make a store of a few photos behave like one of millions."""

import numpy as np

from texstore.pipeline.ingest import jobs, run
from texstore.store import bundles, lookups, snapshot, tables
from texstore.store.files import current_files, showing_files
from texstore.store.schema import PATCH, State, predictions_table


def shrink_limits(monkeypatch):
    """Have a handful of rows fill a chunk, a spool, a lookup and a bundle."""
    limits = {
        jobs: {"CHUNK": 2, "PIECE": 3, "HINTED_BATCHES": 1},
        run: {"ROWS_A_COMMIT": 2},
        lookups: {"RUNS": (16, 4, 2), "PAGE": 2, "WINDOW": 2, "FOLDER_ROWS": 2},
        tables: {"BLOCK": 2},
        snapshot: {"BLOCK": 2},
        bundles: {"FAN": 2},
    }
    for module, values in limits.items():
        for name, value in values.items():
            monkeypatch.setattr(module, name, value)


def count_plainly(version):
    """Give the figures of `status` from a pass over every row."""
    live, states = version.live_layouts, version.column("files", "state")[current_files(version)]
    predictions = predictions_table(version.manifest.predicted_by or "")
    return {
        "files": len(showing_files(version)),
        "images": len(live),
        "regions": len(version.row_ids(live)),
        "patches": len(version.row_ids(live, PATCH)),
        "classified": version.covers(predictions, version.row_ids(live)).sum(),
        "failed": np.isin(states, [State.FAILED, State.INTERRUPTED]).sum(),
        "waiting": (states == State.WAITING).sum(),
        "missing": (states == State.MISSING).sum(),
    }
