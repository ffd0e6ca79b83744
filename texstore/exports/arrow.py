"""Fields as Arrow arrays."""

import numpy as np
import pyarrow as pa


def to_arrow(values: np.ndarray) -> pa.Array:
    """Vectors and boxes become lists of a fixed size."""
    if values.ndim == 1:
        return pa.array(values, pa.string() if values.dtype == object else None)
    return pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])
