"""A small multilayer perceptron in NumPy, and its training.

Unlike scikit-learn's, it learns from soft targets, weighted draws and noisy batches, and a trained one is
plain arrays.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

# A matrix for each layer: a row for each input, then one of biases. Hidden layers are rectified.
Layers = list[np.ndarray]
Batches = Iterator[tuple[np.ndarray, np.ndarray]]  # inputs, and the probabilities that they should give

BATCH = 256
_POOL = 1 << 20


class Noise:
    """Random arrays cut from pools that are drawn once. Drawing each afresh costs more than the learning."""

    def __init__(self, random: np.random.Generator) -> None:
        self.random = random
        self._normal = random.standard_normal(_POOL, np.float32)
        self._uniform = random.random(_POOL, np.float32)

    def normal(self, shape: tuple[int, ...]) -> np.ndarray:
        return self._cut(self._normal, shape)

    def dropout(self, shape: tuple[int, ...], share: float) -> np.ndarray:
        """Give zeros for that share of the values, and for the others the factor that keeps the mean."""
        return (self._cut(self._uniform, shape) >= share) * np.float32(1 / (1 - share))

    def _cut(self, pool: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        size = shape[0] * shape[1]
        if size >= len(pool):
            return np.resize(self.random.permutation(pool), shape)
        start = self.random.integers(len(pool) - size)
        return pool[start : start + size].reshape(shape)


def make_layers(widths: Sequence[int], random: np.random.Generator) -> Layers:
    return [
        np.vstack(
            [random.normal(0, 0.5 / inputs**0.5, (inputs, outputs)), np.zeros(outputs)], dtype=np.float32
        )
        for inputs, outputs in pairwise(widths)
    ]


def run_layers(layers: Layers, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give the logits and the last hidden layer."""
    for layer in layers[:-1]:
        values = _apply(layer, values)
        values.clip(0, np.inf, out=values)  # three times as fast as `maximum` with a number
    return _apply(layers[-1], values), values


def softmax(logits: np.ndarray) -> np.ndarray:
    odds = np.exp(np.maximum(logits - logits.max(axis=-1, keepdims=True), -50))  # no subnormal numbers
    return odds / odds.sum(axis=-1, keepdims=True)


def draw_batches(
    inputs: np.ndarray, targets: np.ndarray, weights: np.ndarray, size: int, noise: Noise, jitter: float = 0.4
) -> Batches:
    """Yield batches without end. Blending pairs of rows (mixup) and adding noise keep it from overfitting."""
    ends = np.cumsum(weights)
    while True:
        rows = np.searchsorted(ends, noise.random.random(size) * ends[-1], side="right")
        values, wanted = inputs[rows].astype(np.float32, copy=False), targets[rows]
        blend = noise.random.beta(0.2, 0.2, (size, 1)).astype(np.float32)
        values += blend * (values[::-1] - values)
        values *= noise.dropout(values.shape, 0.2)
        values += jitter * noise.normal(values.shape)
        yield values, wanted + blend * (wanted[::-1] - wanted)


def train_layers(
    start: Layers,
    batches: Batches,
    noise: Noise,
    *,
    steps: int,
    rate: float,
    decay: float,
    dropout: float,
) -> Layers:
    """Minimise cross-entropy by AdamW at a falling rate."""
    layers = [layer.copy() for layer in start]
    means, squares = ([np.zeros_like(layer) for layer in layers] for _ in range(2))
    for step, (values, targets) in zip(range(1, steps + 1), batches, strict=False):
        inputs, masks = [values], []
        for layer in layers[:-1]:
            hidden = _apply(layer, inputs[-1])
            masks.append(noise.dropout(hidden.shape, dropout) * (hidden > 0))
            hidden *= masks[-1]
            inputs.append(hidden)
        error = softmax(_apply(layers[-1], inputs[-1])) - targets
        pace = rate * min(step / 30, 1) * (1 - (step - 1) / steps)
        for index in reversed(range(len(layers))):
            layer, mean, square = layers[index], means[index], squares[index]
            gradient = np.empty_like(layer)
            np.matmul(inputs[index].T, error, out=gradient[:-1])
            gradient[-1] = error.sum(axis=0)
            gradient += 1e-12  # or a dead unit's moments would decay into slow subnormal numbers
            if index:
                error = error @ layer[:-1].T
                error *= masks[index - 1]
            mean *= 0.9
            mean += gradient
            square *= 0.99
            square += np.square(gradient, out=gradient)
            change = np.sqrt(square, out=gradient)
            change += 1e-4
            np.divide(mean, change, out=change)
            change *= pace * (1 - 0.99**step) ** 0.5 / (1 - 0.9**step)
            layer[:-1] *= 1 - pace * decay
            layer -= change
    return layers


def _apply(layer: np.ndarray, values: np.ndarray) -> np.ndarray:
    out = values @ layer[:-1]
    out += layer[-1]
    return out
