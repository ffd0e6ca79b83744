"""Write the vectors that the `dinov2` feature set is tested against, with transformers in full precision.

    python make_dinov2_reference.py dinov2_reference.npz

It needs torch, transformers, pillow and scikit-image, and uses nothing of texstore. Each photo's regions
are its four quarters.
"""

import sys

import numpy as np
import torch
from PIL import Image
from skimage import data
from transformers import AutoModel

# The rows and columns of tokens for each of the photos that come with scikit-image.
GRIDS = {"astronaut": (13, 13), "chelsea": (11, 15), "coffee": (11, 15), "rocket": (11, 15), "page": (9, 19)}


def describe_quarters(model, name):
    photo = Image.fromarray(getattr(data, name)()).convert("RGB")
    rows, columns = GRIDS[name]
    pixels = np.asarray(photo.resize((14 * columns, 14 * rows), Image.Resampling.BICUBIC)) / 255
    pixels = (pixels - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    with torch.no_grad():
        tokens = model(torch.tensor(pixels).float().permute(2, 0, 1)[None]).last_hidden_state[0, 1:]
    # Each token is repeated 2×2 times, so that a quarter can take half of one.
    cells = tokens.numpy().reshape(rows, columns, -1).repeat(2, axis=0).repeat(2, axis=1)
    return cells.reshape(2, rows, 2, columns, -1).mean(axis=(1, 3)).reshape(4, -1).astype(np.float16)


if __name__ == "__main__":
    dinov2 = AutoModel.from_pretrained("facebook/dinov2-small").eval()
    np.savez_compressed(sys.argv[1], **{name: describe_quarters(dinov2, name) for name in GRIDS})
