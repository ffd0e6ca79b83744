"""The `dinov2` set, with the real weights. The first run downloads them."""

import os
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import numpy as np
import pytest
from onnxruntime import InferenceSession
from PIL import Image
from safetensors.numpy import load_file
from skimage import data

from texstore.descriptors import dinov2
from texstore.descriptors.picture import Picture, RegionMap
from texstore.descriptors.sets import compute_rows, feature_set
from texstore.errors import InputError

REFERENCE = dict(np.load(Path(__file__).with_name("dinov2_reference.npz")))


def describe(picture, regions):
    return compute_rows(feature_set("dinov2"), [(picture, [regions])])[0]


def make_quarters(height, width):
    lower, right = np.arange(height) >= height / 2, np.arange(width) >= width / 2
    numbers = np.unique(2 * lower[:, None] + right, return_inverse=True)[1].reshape(height, width) + 1
    return RegionMap(numbers.astype(np.uint16), int(numbers.max()))


@pytest.mark.parametrize("name", REFERENCE)
def test_vectors_are_those_of_transformers(name):
    pixels = np.asarray(Image.fromarray(getattr(data, name)()).convert("RGB"))
    ours = describe(Picture(pixels), make_quarters(*pixels.shape[:2]))
    theirs = REFERENCE[name].astype(np.float32)
    lengths = np.linalg.norm([ours, theirs], axis=2)
    assert ((ours * theirs).sum(axis=1) / lengths.prod(axis=0)).min() > 0.98
    np.testing.assert_allclose(*lengths, rtol=0.05)


def test_no_pair_of_weights_can_overflow_on_a_processor_without_vnni():
    for name, matrix in load_file(dinov2.fetch_weights()).items():
        if name.startswith("encoder") and matrix.ndim == 2:
            pairs = dinov2._quantise(matrix)[0].astype(int).reshape(-1, 2)
            assert (
                255 * max(pairs.clip(min=0).sum(axis=1).max(), -pairs.clip(max=0).sum(axis=1).min()) < 2**15
            )


def test_tokens_are_weighted_by_their_overlap():
    tokens = np.array([[1, 10], [100, 1000]], np.float32)[..., None].repeat(dinov2.WIDTH, axis=2)
    numbers = np.array([[1, 1, 1, 0], [1, 0, 0, 0], [0, 0, 0, 0], [0, 0, 0, 2]], np.uint16)
    assert dinov2.pool_tokens(tokens, RegionMap(numbers, 2))[:, 0].tolist() == [(3 * 1 + 10) / 4, 1000]


@pytest.mark.parametrize("shape", [(1, 1), (1, 800), (800, 3), (600, 800), (200, 800)])
def test_any_shape_gets_finite_vectors_at_a_bounded_cost(shape):
    picture, regions = Picture(np.full((*shape, 3), 255, np.uint8)), make_quarters(*shape)
    vectors = describe(picture, regions)
    assert (vectors.shape, vectors.dtype) == ((regions.count, dinov2.WIDTH), np.float32)
    assert np.isfinite(vectors).all()
    assert np.prod(dinov2.choose_grid(*shape)) == pytest.approx(dinov2.TOKENS, rel=0.05)


def test_the_network_runs_once_for_two_maps(monkeypatch):
    runs, run = [], InferenceSession.run
    monkeypatch.setattr(InferenceSession, "run", lambda *inputs: runs.append(1) or run(*inputs))
    maps = [make_quarters(300, 451), make_quarters(300, 451)]
    assert len(compute_rows(feature_set("dinov2"), [(Picture(data.chelsea()), maps)])[0]) == 8
    assert len(runs) == 1


def test_cached_weights_need_no_network(monkeypatch):
    path = dinov2.fetch_weights()
    monkeypatch.setattr(socket, "socket", None)
    assert dinov2.fetch_weights() == path


def test_a_folder_of_the_user_is_checked(tmp_path, monkeypatch):
    monkeypatch.setenv(dinov2.FOLDER_VARIABLE, str(dinov2.fetch_weights().parent))
    assert dinov2.fetch_weights().name == dinov2.FILE
    monkeypatch.setenv(dinov2.FOLDER_VARIABLE, str(tmp_path))
    with pytest.raises(InputError, match="cannot read the weights"):
        dinov2.fetch_weights()
    (tmp_path / dinov2.FILE).write_bytes(b"cut short")
    with pytest.raises(InputError, match="not the weights of dinov2"):
        dinov2.fetch_weights()


def fail_to_fetch(cache, **settings):
    """Give the last line that a process prints when it cannot get the weights."""
    settings |= {"HF_HUB_CACHE": str(cache), dinov2.FOLDER_VARIABLE: ""}
    program = f"from {dinov2.__name__} import fetch_weights; fetch_weights()"
    run = subprocess.run([sys.executable, "-c", program], env=os.environ | settings, capture_output=True)
    return run.stderr.decode().splitlines()[-1]


def test_being_offline_at_first_use_is_a_clear_error(tmp_path):
    error = fail_to_fetch(tmp_path, HF_HUB_OFFLINE="1")
    assert "NotReadyError" in error and "Connect to the internet once" in error


def test_a_mirror_is_asked_whatever_the_timeout(tmp_path):
    asked = []

    class Mirror(BaseHTTPRequestHandler):
        def do_HEAD(self):
            asked.append(self.path)
            self.send_error(404)

    with HTTPServer(("127.0.0.1", 0), Mirror) as mirror:
        threading.Thread(target=mirror.serve_forever, daemon=True).start()
        settings = {"HF_ENDPOINT": f"http://localhost:{mirror.server_port}", "HF_HUB_OFFLINE": "0"}
        error = fail_to_fetch(tmp_path, HF_HUB_ETAG_TIMEOUT="1500000000", no_proxy="localhost", **settings)
        mirror.shutdown()
    assert "NotReadyError" in error and f"/{dinov2.REPOSITORY}/resolve/main/{dinov2.FILE}" in asked
