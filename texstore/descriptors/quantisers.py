"""Busch et al.'s quantisers of wavelet coefficients, and their inverses."""

from dataclasses import dataclass

import numpy as np

from texstore.errors import UsageError

SATURATION = 255.0


@dataclass(frozen=True)
class Quantiser:
    """With m = min(|x| / 255, 1), the level is round(κ ln(m^power / δ + 1)), κ = (steps − 1) / ln(1/δ + 1).

    Where `delta` is None it is round((steps − 1) m). Halves round up.
    """

    signed: bool
    delta: float | None
    power: int = 1
    steps: int = 32

    def level(self, magnitudes: np.ndarray) -> np.ndarray:
        """The level, from 0 to `steps` − 1, of each magnitude."""
        m = np.minimum(magnitudes / SATURATION, 1)
        if self.delta is not None:
            m = np.log1p(m**self.power / self.delta) / np.log1p(1 / self.delta)
        return np.floor((self.steps - 1) * m + 0.5).astype(np.int64)

    def magnitude(self, levels: np.ndarray) -> np.ndarray:
        """The inverse of `level`: the magnitude that lies exactly on each level."""
        m = levels / (self.steps - 1)
        if self.delta is not None:
            m = (self.delta * np.expm1(m * np.log1p(1 / self.delta))) ** (1 / self.power)
        return SATURATION * m


QUANTISERS = {
    "signed": Quantiser(signed=True, delta=1e-3),
    "magnitude": Quantiser(signed=False, delta=1e-3),
    "square": Quantiser(signed=False, delta=1e-4, power=2),
    "uniform": Quantiser(signed=True, delta=None),
}


def find_quantiser(name: str) -> Quantiser:
    if not isinstance(name, str) or name not in QUANTISERS:
        raise UsageError(f"There is no quantiser {name!r}. Choose from {', '.join(QUANTISERS)}.")
    return QUANTISERS[name]
