"""Learn the default whitening again: ``python -m texstore.catalogs.whitening scenes/train/images``.

The one that ships is from the 1,337 training photos of SIFT Flow (Liu, Yuen and Torralba; photos from Oliva
and Torralba), segmented automatically. It holds their means and covariances, and no label.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

import texstore
from texstore.search.whitening import fit_whitening, read_sample


def main() -> None:
    parser = argparse.ArgumentParser(description="Learn the whitening that small stores use.")
    parser.add_argument("photos", type=Path)
    parser.add_argument("--out", type=Path, default=Path(__file__).with_suffix(".npz"))
    parser.add_argument("--workers", type=int)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as store:
        texstore.ingest(options.photos, store, workers=options.workers)
        snapshot = texstore.open(store).snapshot
        sample = read_sample(snapshot, snapshot.live_layouts)
    whitening, prior = fit_whitening(sample, None)
    np.savez_compressed(options.out, **whitening._asdict(), **prior._asdict())
    print(f"{options.out}: learned from {len(sample.patches):,} patches and {len(sample.regions):,} regions.")


if __name__ == "__main__":
    main()
