"""Mix a `driving augment` dataset into your own torch Dataset. Reading it takes only pyarrow and Pillow.

driving augment demo --out recoveries --limit 4 --rig front --width 160
python examples/mix_recoveries.py recoveries
"""

import io
import sys

import numpy as np
import pyarrow.parquet as pq
import torch
from PIL import Image
from torch.utils.data import ConcatDataset, DataLoader, Dataset, WeightedRandomSampler


class Rows(Dataset):
    """The training rows of one kind. Images stay compressed until a row is asked for."""

    def __init__(self, folder, kind):
        chosen = [("split", "=", "train"), ("kind", "=", kind)]
        self.table = pq.read_table(folder, columns=["image_front", "ego", "command", "target"], filters=chosen)

    def __len__(self):
        return self.table.num_rows

    def __getitem__(self, index):
        (row,) = self.table.slice(index, 1).to_pylist()
        image = np.array(Image.open(io.BytesIO(row["image_front"][-1]["bytes"])))  # the last frame is now
        return {
            "image": torch.from_numpy(image).permute(2, 0, 1) / 255,
            "speed": torch.tensor(row["ego"][0]),
            "command": torch.tensor(row["command"]),
            "trajectory": torch.tensor(row["target"]),
        }


def mixed(own, extra, share, batch_size=32):
    """A loader that draws `share` of its samples from `extra`. Both datasets must give the same keys and shapes."""
    weights = [(1 - share) / len(own)] * len(own) + [share / len(extra)] * len(extra)
    return DataLoader(ConcatDataset([own, extra]), batch_size, sampler=WeightedRandomSampler(weights, len(own)))


if __name__ == "__main__":
    own = Rows(sys.argv[1], "logged")  # put your own Dataset here
    batch = next(iter(mixed(own, Rows(sys.argv[1], "recovery"), share=0.3)))
    print({key: tuple(value.shape) for key, value in batch.items()})
