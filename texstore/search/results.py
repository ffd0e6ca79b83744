"""What a search gives, for programs (the fields) and for people (the lines)."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Hit:
    """A region that is like the example. `concept` is its label if it has one, and else its prediction."""

    region: int
    image: int
    root: str
    path: str
    box: list[int]  # x, y, width and height in the upright original's pixels
    concept: str | None  # None while it is neither labelled nor classified
    confidence: float | None  # 1 for a label
    distance: float
    label: str | None

    def __str__(self) -> str:
        certainty = "label" if self.label else f"{self.confidence or 0:.0%}"
        concept = f"  {self.concept} ({certainty})" if self.concept else ""
        box = ",".join(map(str, self.box))
        return f"{self.distance:7.3f}  {self.root}/{self.path}  region {self.region}  box {box}{concept}"


@dataclass(frozen=True)
class Photo:
    image: int
    root: str
    path: str
    width: int
    height: int
    taken: str | None  # ISO 8601, on the camera's clock
    shares: dict[str, float]  # how much of it each concept that was asked for covers

    def __str__(self) -> str:
        shares = (f"  {concept} {share:.0%}" for concept, share in self.shares.items())
        return f"{self.root}/{self.path}{''.join(shares)}"


@dataclass(frozen=True)
class Photos:
    """One page of the `total` photos that match."""

    total: int
    offset: int
    photos: list[Photo]

    def summary(self) -> list[str]:
        shown = f"{self.offset + 1:,} to {self.offset + len(self.photos):,}" if self.photos else "None"
        return [*map(str, self.photos), f"{shown} of {self.total:,} matching photos."]
