"""The `dinov2` feature set: the patch tokens of DINOv2-small (Oquab et al.), averaged over each region.

The weights are facebook/dinov2-small's. They are rounded to 8 bits and put into an ONNX graph here, so
PyTorch is not needed. They are downloaded when the set is first used, and never otherwise.
"""

import functools
import hashlib
import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from texstore.descriptors.picture import Picture, RegionMap
from texstore.errors import InputError, NotReadyError

VERSION = 1
WIDTH = 384
TOKENS = 168  # about so many squares cover a picture: 210×154 pixels at 4:3. The time is in proportion.

REPOSITORY, FILE = "facebook/dinov2-small", "model.safetensors"
SHA256 = "ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1"
FOLDER_VARIABLE = "TEXSTORE_DINOV2"  # names a folder that holds FILE; the hub is then never asked

_SIDE = 14  # of a token's square, in pixels
_LEARNED = 37  # the side of the grid that the position embeddings were learned for
_BLOCKS, _HEADS = 12, 6
_MEAN = 255 * np.array([0.485, 0.456, 0.406], np.float32)
_DEVIATION = 255 * np.array([0.229, 0.224, 0.225], np.float32)


class Transformer(NamedTuple):
    session: Any  # of ONNX Runtime
    positions: Callable[[int, int], np.ndarray]  # the position embeddings for so many rows and columns


def describe_regions(network: Transformer, picture: Picture, regions: RegionMap) -> np.ndarray:
    """Give each region the mean of the tokens, weighted by its pixels in each: float32, (count, `WIDTH`).

    The network runs once a picture, however many region maps are described.
    """
    if not regions.count:
        return np.empty((0, WIDTH), np.float32)
    return pool_tokens(picture.derive(compute_tokens, network), regions)


def compute_tokens(picture: Picture, network: Transformer) -> np.ndarray:
    """Give the last layer's patch tokens, as they lie on the picture: float32, (rows, columns, `WIDTH`)."""
    rows, columns = choose_grid(*picture.pixels.shape[:2])
    resized = Image.fromarray(picture.pixels).resize(
        (columns * _SIDE, rows * _SIDE), Image.Resampling.BICUBIC
    )
    squares = ((np.asarray(resized) - _MEAN) / _DEVIATION).reshape(rows, _SIDE, columns, _SIDE, 3)
    inputs = {
        "squares": squares.transpose(0, 2, 4, 1, 3).reshape(1, rows * columns, -1),
        "positions": network.positions(rows, columns),
    }
    (tokens,) = network.session.run(None, inputs)
    return tokens[0, 1:].reshape(rows, columns, WIDTH)  # the first is the class token


def choose_grid(height: int, width: int) -> tuple[int, int]:
    """Give the rows and columns of about `TOKENS` nearly square cells that cover a picture of any shape."""
    short = max(1, round(math.sqrt(TOKENS * min(height, width) / max(height, width))))
    long = round(TOKENS / short)
    return (short, long) if height <= width else (long, short)


def pool_tokens(tokens: np.ndarray, regions: RegionMap) -> np.ndarray:
    """Average a grid of tokens over each region. A pixel belongs to the cell that its centre is in."""
    rows, columns, _ = tokens.shape
    row, column = (
        (2 * np.arange(pixels) + 1) * cells // (2 * pixels)
        for pixels, cells in zip(regions.numbers.shape, (rows, columns), strict=True)
    )
    pairs = np.multiply(regions.numbers, rows * columns, dtype=np.intp)
    pairs += row[:, None] * columns
    pairs += column
    overlaps = np.bincount(pairs.ravel(), minlength=(regions.count + 1) * rows * columns)
    overlaps = overlaps.reshape(regions.count + 1, -1)[1:].astype(np.float32)
    return overlaps / overlaps.sum(axis=1, keepdims=True) @ tokens.reshape(-1, WIDTH)


def fetch_weights() -> Path:
    """Find the weights in the user's folder or the hub's cache, or else download them. Check their hash."""
    if folder := os.environ.get(FOLDER_VARIABLE):
        path = Path(folder).expanduser() / FILE
        remedy = f"Put {FILE} of {REPOSITORY} there, or unset {FOLDER_VARIABLE}."
    else:
        path = _fetch_from_hub()
        remedy = (
            f"Delete {path.resolve()} and try again, or name a folder with a sound copy in {FOLDER_VARIABLE}."
        )
    try:
        with path.open("rb") as file:
            found = hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise InputError(path, f"cannot read the weights of dinov2 ({error.strerror}). {remedy}") from error
    if found != SHA256:
        raise InputError(path, f"these are not the weights of dinov2, whose SHA-256 is {SHA256}. {remedy}")
    return path


def _fetch_from_hub() -> Path:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")  # it is read on import
    from huggingface_hub import constants, hf_hub_download, try_to_load_from_cache

    if isinstance(cached := try_to_load_from_cache(REPOSITORY, FILE), str):
        return Path(cached)
    # Mirrors ask for a timeout of decades, but the client overflows on one of 25 days.
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, 86_400)
    try:
        return Path(hf_hub_download(REPOSITORY, FILE, token=False))
    except Exception as error:  # the client's errors have no common base, and differ between its versions
        raise NotReadyError(
            f"The feature set dinov2 needs {FILE} of {REPOSITORY} (88 MB) from the Hugging Face hub, and the "
            f"download failed ({type(error.__cause__ or error).__name__}). Connect to the internet once, or "
            f"copy that file into a folder and set {FOLDER_VARIABLE} to the folder."
        ) from error


def load_network() -> Transformer:
    """Build the network from its weights. That takes about half a second."""
    import onnxruntime
    from safetensors.numpy import load_file

    weights = load_file(fetch_weights())
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # there is a worker for each core
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(_build_graph(weights), options, ["CPUExecutionProvider"])
    learned = weights["embeddings.position_embeddings"][0, 1:].reshape(_LEARNED, _LEARNED, WIDTH)
    return Transformer(session, functools.lru_cache(16)(functools.partial(_resize_positions, learned)))


def _resize_positions(positions: np.ndarray, rows: int, columns: int) -> np.ndarray:
    """Sample the position embeddings as PyTorch's bicubic interpolation does, which does not smooth first."""
    for size in (columns, rows):
        centres = (np.arange(size) + 0.5) * _LEARNED / size - 0.5
        taps = np.floor(centres).astype(int)[:, None] + np.arange(-1, 3)
        gap = abs(taps - centres[:, None])
        kernel = np.where(gap <= 1, (1.25 * gap - 2.25) * gap**2 + 1, -0.75 * (gap - 1) * (gap - 2) ** 2)
        positions = np.einsum(
            "st,rstw->srw", kernel.astype(np.float32), positions[:, taps.clip(0, _LEARNED - 1)]
        )
    return positions.reshape(1, -1, WIDTH)


def _build_graph(weights: dict[str, np.ndarray]) -> bytes:
    """Write the transformer in ONNX Runtime's fused operators. Each value is named by its number."""
    from onnx import TensorProto, helper, numpy_helper

    nodes: list[Any] = []
    constants: list[Any] = []

    def apply(operator: str, *inputs: str | np.ndarray, **attributes: Any) -> str:
        names = []
        for value in inputs:
            if not isinstance(value, str):
                constants.append(numpy_helper.from_array(value, f"constant{len(constants)}"))
            names.append(value if isinstance(value, str) else constants[-1].name)
        domain, _, operator = operator.rpartition(".")
        nodes.append(helper.make_node(operator, names, [f"value{len(nodes)}"], domain=domain, **attributes))
        return nodes[-1].output[0]

    def read(name: str) -> tuple[np.ndarray, np.ndarray]:
        return weights[f"{name}.weight"], weights[f"{name}.bias"]

    def normalise(values: str, name: str) -> str:
        return apply("LayerNormalization", values, *read(name), epsilon=1e-6)

    def project(values: str, name: str, gain: Any = 1) -> str:
        matrix, bias = read(name)
        levels, steps = _quantise(matrix)
        return apply("com.microsoft.DynamicQuantizeMatMul", values, levels.T, steps * gain, "", bias * gain)

    matrix, bias = read("embeddings.patch_embeddings.projection")
    tokens = apply("Add", apply("MatMul", "squares", matrix.reshape(WIDTH, -1).T), bias)
    first = weights["embeddings.cls_token"] + weights["embeddings.position_embeddings"][:, :1]
    tokens = apply("Concat", first, apply("Add", tokens, "positions"), axis=1)
    for block in (f"encoder.layer.{number}" for number in range(_BLOCKS)):
        normal = normalise(tokens, f"{block}.norm1")
        parts = [project(normal, f"{block}.attention.attention.{part}") for part in ("query", "key", "value")]
        attended = apply("com.microsoft.MultiHeadAttention", *parts, num_heads=_HEADS)
        gain = weights[f"{block}.layer_scale1.lambda1"]
        tokens = apply("Add", tokens, project(attended, f"{block}.attention.output.dense", gain))
        hidden = apply("com.microsoft.Gelu", project(normalise(tokens, f"{block}.norm2"), f"{block}.mlp.fc1"))
        gain = weights[f"{block}.layer_scale2.lambda1"]
        tokens = apply("Add", tokens, project(hidden, f"{block}.mlp.fc2", gain))

    *inputs, output = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, (1, None, width))
        for name, width in (
            ("squares", 3 * _SIDE**2),
            ("positions", WIDTH),
            (normalise(tokens, "layernorm"), WIDTH),
        )
    )
    graph = helper.make_graph(nodes, "dinov2", inputs, [output], constants)
    operators = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=operators, ir_version=8).SerializeToString()


def _quantise(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Round each row to signed bytes. Give those, and each row's step.

    An x86 processor without VNNI adds the products of two adjacent weights with their inputs, which reach
    255, in 16 bits, and clips the sum. So the step is the finest at which no such pair adds up to over 128.
    """
    even, odd = matrix[:, ::2], matrix[:, 1::2]
    steps = np.maximum(abs(matrix).max(axis=1), abs(even + odd).max(axis=1)) / np.float32(127)
    steps = np.maximum(steps, np.finfo(np.float32).tiny)
    return np.rint(matrix / steps[:, None]).astype(np.int8), steps
