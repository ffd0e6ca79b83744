"""A model: a classifier with all that is needed to use it safely, and its file.

The file is a NumPy ``.npz`` of plain arrays, one of which holds a JSON header. Nothing in it is code.
"""

import functools
import io
import json
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import xxhash

from texstore.catalogs import Catalog
from texstore.concepts.classifier import Classifier, Regions
from texstore.concepts.gaussian import Gaussian
from texstore.concepts.knn import Knn
from texstore.concepts.lda import Lda
from texstore.concepts.network import Network
from texstore.concepts.patch_classifier import PatchClassifier
from texstore.errors import InputError, TexstoreError

FORMAT = 2
MAX_BYTES = 2**30
# A file names its method; only this table says what code that is.
METHODS: dict[str, Any] = {kind.method: kind for kind in (Network, Gaussian, Lda, Knn)}
METHODS["qda"] = PatchClassifier
_HEADER: dict[str, Any] = {"threshold": float, "catalog": lambda values: values and dict(values)}
_HEADER |= dict.fromkeys(("recipe", "sets", "scores", "training"), dict)


@dataclass(frozen=True, kw_only=True, eq=False)
class Model:
    classifier: Classifier
    threshold: float  # a region whose best score is lower is unknown
    recipe: dict[str, Any]
    sets: dict[str, int]  # the version of each feature set that it needs
    catalog: dict[str, Any] | None = None
    scores: dict[str, Any] = field(default_factory=dict)  # on photos that it was not trained on
    training: dict[str, Any] = field(default_factory=dict)  # its settings, and what it learned from
    # The digests of the images that it learned from, and the ids of their labels in that store.
    trained_on: np.ndarray = field(default_factory=lambda: np.zeros((0, 2), np.uint64))
    labels: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))

    @property
    def concepts(self) -> tuple[str, ...]:
        return tuple(self.classifier.concepts)

    @property
    def method(self) -> str:
        return self.classifier.method

    @property
    def grid(self) -> int:
        """The side of the patches that it classifies, or 0 if it classifies regions."""
        return self.classifier.settings.grid if isinstance(self.classifier, PatchClassifier) else 0

    @property
    def patch_classifier(self) -> PatchClassifier:
        assert isinstance(self.classifier, PatchClassifier)
        return self.classifier

    @property
    def scored_concepts(self) -> tuple[str, ...]:
        """The concepts that it is scored on: its own, then those that had labels but no usable example."""
        return tuple(dict.fromkeys([*self.concepts, *sorted(self.training.get("regions", ()))]))

    @functools.cached_property
    def id(self) -> str:
        """A hash of the content, so the same model has the same id in every file and store."""
        return _hash(self._arrays())

    def read_catalog(self) -> Catalog | None:
        return None if self.catalog is None else Catalog.from_dict(self.catalog)

    def has_seen(self, digests: np.ndarray) -> np.ndarray:
        """Tell for each image whether the model learned from it."""
        return np.isin(digests[:, 0], self.trained_on[:, 0])

    def name_regions(self, regions: Regions) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self.name_scores(self.classifier.predict(regions))

    def name_scores(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Give each region's best concept, its confidence, and all the scores.

        A region that the method cannot represent gets the commonest concept, with confidence 0.
        """
        best = scores.argmax(axis=1)
        confidence = scores[np.arange(len(best)), best]
        counts = self.training.get("regions", {})
        best[confidence == 0] = np.argmax([counts.get(concept, 0) for concept in self.concepts])
        return best, confidence, scores

    def encode(self) -> bytes:
        file = io.BytesIO()
        np.savez_compressed(file, **self._arrays())  # type: ignore[arg-type]
        return file.getvalue()

    def _arrays(self) -> dict[str, np.ndarray]:
        settings, arrays = self.classifier.pack()
        header = {name: getattr(self, name) for name in _HEADER}
        header |= {"format": FORMAT, "method": self.method, "concepts": self.concepts, "settings": settings}
        return {
            "header": np.frombuffer(json.dumps(header, sort_keys=True).encode(), np.uint8),
            "trained_on": self.trained_on,
            "labels": self.labels,
            **{f"classifier.{name}": np.asarray(array) for name, array in arrays.items()},
        }

    @classmethod
    def decode(cls, data: bytes, source: object) -> Model:
        """Read a model file's bytes. `source` names the file in errors."""
        try:
            arrays = _read_arrays(data, source)
            header = json.loads(arrays["header"].tobytes())
            if header["format"] > FORMAT or header["method"] not in METHODS:
                raise InputError(
                    source,
                    f"the model has format {header['format']} and method {header['method']!r}; this texstore "
                    f"reads up to format {FORMAT}, and the methods {', '.join(METHODS)}. Upgrade texstore.",
                )
            own = {name.partition(".")[2]: array for name, array in arrays.items() if "." in name}
            kind = PatchClassifier if "grid" in header["settings"] else METHODS[header["method"]]
            model = cls(
                classifier=kind.unpack(header["settings"], own),
                trained_on=arrays["trained_on"],
                labels=arrays["labels"],
                **{name: convert(header[name]) for name, convert in _HEADER.items()},
            )
        except TexstoreError:
            raise
        except Exception as error:  # zipfile, zlib, NumPy and json each have their own ways to fail
            raise InputError(
                source,
                f"this is not a texstore model, or it is damaged ({error}). "
                "`texstore train --out FILE` writes one.",
            ) from error
        vars(model)["id"] = _hash(arrays)
        return model


def _read_arrays(data: bytes, source: object) -> dict[str, np.ndarray]:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        if (size := sum(entry.file_size for entry in archive.infolist())) > MAX_BYTES:
            raise InputError(
                source, f"it unpacks to {size >> 20:,} MiB; a model has {MAX_BYTES >> 20:,} at most."
            )
        # Reading an entry whole checks its CRC.
        return {
            name.removesuffix(".npy"): np.lib.format.read_array(
                io.BytesIO(archive.read(name)), allow_pickle=False
            )
            for name in archive.namelist()
        }


def _hash(arrays: Mapping[str, np.ndarray]) -> str:
    hasher = xxhash.xxh3_64()
    for name, array in sorted(arrays.items()):
        hasher.update(f"{name} {array.dtype.str} {array.shape}".encode())
        hasher.update(array.tobytes())
    return hasher.hexdigest()
