"""Run every benchmark, and print one table: ``python -m benchmarks --data DATA``."""

import importlib

from benchmarks.report import main

TOPICS = ["kernels", "textures", "ingest", "rescan", "growth", "scale", "interfaces", "search", "clients"]
TOPICS += ["similarity", "copies", "accuracy", "papers", "faults", "clusters", "labels", "labelling", "feed"]
TOPICS += ["everyday", "large", "browse", "exports", "retrain", "indexes"]

if __name__ == "__main__":
    main(*(importlib.import_module(f"benchmarks.{topic}").measure for topic in TOPICS))
