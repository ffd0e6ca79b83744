"""Eight statistics of the co-occurrence of neighbouring quantiser levels, in patches or regions."""

from __future__ import annotations

import numpy as np

from texstore.descriptors.compiled import kernel
from texstore.descriptors.runs import Runs


def describe_patches(levels: np.ndarray, patch: int) -> np.ndarray:
    rows, columns = levels.shape[1] // patch, levels.shape[2] // patch
    y, x, line = np.indices((rows, columns, patch)).reshape(3, -1)
    spans = np.stack([y * patch + line, x * patch, (x + 1) * patch], axis=1)
    limits = (np.arange(rows * columns)[:, None] + [0, 1]) * patch
    return describe_runs(levels, Runs(spans, limits)).reshape(rows, columns, 8 * len(levels))


def describe_runs(levels: np.ndarray, runs: Runs) -> np.ndarray:
    out = np.empty((len(runs.limits), len(levels), 8), np.float32)
    _describe(levels, runs.spans, runs.limits, out)
    return out.reshape(len(out), 8 * len(levels))


@kernel
def _describe(levels, spans, limits, out):
    t = np.zeros((64, 64))
    for r in range(len(limits)):
        for b in range(len(levels)):
            t[:] = 0
            for k in range(limits[r, 0], limits[r, 1]):
                y, x0, x1 = spans[k, 0], spans[k, 1], spans[k, 2]
                for x in range(x0, x1 - 1):
                    t[levels[b, y, x] + 31, levels[b, y, x + 1] + 31] += 1
                for m in range(k + 1, limits[r, 1]):
                    if spans[m, 0] > y + 1:
                        break
                    if spans[m, 0] == y + 1:
                        for d in range(-1, 2):
                            for x in range(max(x0, spans[m, 1] - d), min(x1, spans[m, 2] - d)):
                                t[levels[b, y, x] + 31, levels[b, y + 1, x + d] + 31] += 1
            if t.sum() == 0:
                t[0, 0] = 1
            total = 2 * t.sum()
            mu = h1 = 0.0
            for i in range(64):
                p = (t[i].sum() + t[:, i].sum()) / total
                if p > 0:
                    mu += i * p
                    h1 -= p * np.log(p)
            f = np.zeros(8)
            for i in range(64):
                for j in range(64):
                    p = (t[i, j] + t[j, i]) / total
                    if p > 0:
                        f[0] += p * p
                        f[1] -= p * np.log(p)
                        f[2] += (i - j) ** 2 * p
                        f[3] += p / (1 + (i - j) ** 2)
                        f[4] = max(f[4], p)
                        f[5] += (i + j - 2 * mu) ** 3 * p
                        f[6] += (i + j - 2 * mu) ** 4 * p
            f[7] = (f[1] - 2 * h1) / h1 if h1 > 1e-12 else 0
            for i in range(8):
                out[r, b, i] = f[i]
