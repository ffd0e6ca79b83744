"""Fields as Arrow arrays."""

import numpy as np
import pyarrow as pa


def to_arrow(values: np.ndarray) -> pa.Array:
    """Vectors and boxes become lists of a fixed size. What has not been computed, and so is NaN, is null."""
    if values.ndim == 1:
        return pa.array(values, pa.string() if values.dtype == object else None, from_pandas=True)
    lacking = np.isnan(values[:, 0])
    mask = pa.array(lacking) if lacking.any() else None
    return pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1], mask=mask)
