"""The datasets that `fetch` knows, and where it keeps them."""

from __future__ import annotations

from pathlib import Path

from driving.support.files import cache_folder

# Each SCENES name, and its folder in Argoverse's bucket. The test split has no futures, so it cannot be scored.
PREFIXES = {"av2": "datasets/av2/motion-forecasting/val/", "av2-train": "datasets/av2/motion-forecasting/train/"}


def download_folder(dataset: str) -> Path:
    return (cache_folder() / "datasets" / dataset).absolute()
