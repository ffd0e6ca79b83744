"""What descriptors are computed from: an image's pixels and a map of its regions."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, Concatenate, ParamSpec, TypeVar

import numpy as np

P = ParamSpec("P")
T = TypeVar("T")


@dataclass(eq=False)
class Picture:
    """An upright sRGB image at its working size: `pixels` is uint8, (height, width, 3)."""

    pixels: np.ndarray
    _derived: dict[Hashable, Any] = field(default_factory=dict, repr=False)

    def derive(self, function: Callable[Concatenate[Picture, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Call ``function(picture, ...)`` once, so that feature sets share planes and transforms."""
        key = (function, args, tuple(kwargs.items()))
        if key not in self._derived:
            self._derived[key] = function(self, *args, **kwargs)
        return self._derived[key]


@dataclass(frozen=True, eq=False)
class RegionMap:
    """Region numbers by pixel: uint16, the picture's size, 0 for none. Each of 1…`count` occurs."""

    numbers: np.ndarray
    count: int
