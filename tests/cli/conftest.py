"""Small IDX files, written on the spot."""

import gzip
import struct

import numpy as np
import pytest

TYPE_CODES = {"uint8": 8, "int8": 9, "int16": 11, "int32": 12, "float32": 13, "float64": 14}


@pytest.fixture
def write_idx():
    def write(path, array):
        header = struct.pack(
            f">HBB{array.ndim}I", 0, TYPE_CODES[array.dtype.name], array.ndim, *array.shape
        )
        data = header + array.astype(array.dtype.newbyteorder(">")).tobytes()
        path.write_bytes(gzip.compress(data) if path.suffix == ".gz" else data)
        return path

    return write


@pytest.fixture
def idx_directory(tmp_path, write_idx):
    """Noisy 8x12 images in three classes, each with its own bright band."""
    directory = tmp_path / "bands"
    directory.mkdir()
    rng = np.random.default_rng(0)
    for split, count in (("train", 50), ("t10k", 21)):
        labels = np.arange(count, dtype=np.uint8) % 3
        images = rng.integers(0, 100, (count, 8, 12), dtype=np.uint8)
        for image, label in zip(images, labels, strict=True):
            image[:, 4 * label : 4 * label + 4] += 150
        write_idx(directory / f"{split}-images-idx3-ubyte", images)
        write_idx(directory / f"{split}-labels-idx1-ubyte", labels)
    return directory
