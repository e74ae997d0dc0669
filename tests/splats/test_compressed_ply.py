from pathlib import Path

import numpy as np
import pytest

from driving import InputError
from driving.rasterizer.splats.ply import read_ply

SAMPLE = Path(__file__).parents[1] / "faults/compressed-ply/one.compressed.ply"
SH_CONSTANT = 0.28209479


def test_one_red_gaussian():
    means, _, quaternions, _, harmonics = read_ply(SAMPLE)
    assert means.tolist() == [[5, 0, 1]] and np.linalg.norm(quaternions) == pytest.approx(1)
    assert harmonics[0, 0] * SH_CONSTANT + 0.5 == pytest.approx([1, 0, 0], abs=1e-6)


def packed(shares, widths):
    words = np.zeros(len(shares), np.uint32)
    for column, width in zip(shares.T, widths):
        words = words << width | np.round(column * (2**width - 1)).astype(np.uint32)
    return words


def test_gaussians_come_back_from_their_chunks(tmp_path):
    rng, count = np.random.default_rng(0), 300
    low = rng.uniform(-1, 0, (2, 9))
    high = low + rng.uniform(0.5, 1, (2, 9))
    shares, opacity, rest = rng.random((count, 9)), rng.uniform(0.1, 0.9, count), rng.uniform(-3, 3, (count, 9))
    values = low[np.arange(count) // 256] + shares * (high - low)[np.arange(count) // 256]
    turns = rng.normal(size=(count, 4))
    largest = np.abs(turns).argmax(1)
    turns *= np.sign(turns[np.arange(count), largest, None]) / np.linalg.norm(turns, axis=1, keepdims=True)
    others = np.array([np.delete(turn, place) for turn, place in zip(turns, largest)]) / np.sqrt(2) + 0.5
    vertices = {
        "packed_position": packed(shares[:, :3], (11, 10, 11)),
        "packed_rotation": packed(np.column_stack([largest / 3, others]), (2, 10, 10, 10)),
        "packed_scale": packed(shares[:, 3:6], (11, 10, 11)),
        "packed_color": packed(np.column_stack([shares[:, 6:], opacity]), (8, 8, 8, 8)),
    }
    names = [*"xyz", "scale_x", "scale_y", "scale_z", *"rgb"]
    header = ["ply", "format binary_little_endian 1.0", "element chunk 2"]
    header += [f"property float {end}_{name}" for end in ("min", "max") for name in names]
    header += [f"element vertex {count}", *(f"property uint {name}" for name in vertices)]
    header += [f"element sh {count}", *(f"property uchar f_rest_{i}" for i in range(9)), "end_header\n"]
    tables = (
        np.hstack([low, high]).astype("<f4"),
        np.column_stack(list(vertices.values())),
        (rest * 32 + 128).astype("u1"),
    )
    content = "\n".join(header).encode() + b"".join(table.tobytes() for table in tables)
    (tmp_path / "a.ply").write_bytes(content)

    means, log_scales, quaternions, logits, harmonics = read_ply(tmp_path / "a.ply")
    assert np.hstack([means, log_scales, harmonics[:, 0] * SH_CONSTANT + 0.5]) == pytest.approx(values, abs=2e-3)
    assert quaternions == pytest.approx(turns, abs=3e-3) and 1 / (1 + np.exp(-logits)) == pytest.approx(
        opacity, abs=2e-3
    )
    assert harmonics[:, 1:].transpose(0, 2, 1).reshape(count, 9) == pytest.approx(rest, abs=1 / 63)
    for old, new, message in [
        (b"chunk 2", b"chunk 1", "do not fit"),
        (b"x 300", b"x 4000000000", "limit is 50,000,000"),
    ]:
        (tmp_path / "a.ply").write_bytes(content.replace(old, new))
        with pytest.raises(InputError, match=message):
            read_ply(tmp_path / "a.ply")
