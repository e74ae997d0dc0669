"""`driving augment` datasets as samples for imitation, read a shard at a time."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from PIL import Image

from driving.augment.folder import MARKER, TRAIN, VALIDATION
from driving.augment.pictures import IMAGE, REAL_IMAGE
from driving.augment.reading import as_numpy, dataset_cameras, decode_images, finished_header, read_shard, shard_paths
from driving.envs.observations import Observer
from driving.models.decoder import CONTROL, PAIR, TARGET
from driving.scene.camera import Camera, View
from driving.scene.observation import Features, PolylineFeatures
from driving.support.arrays import Array
from driving.support.errors import InputError, one_line

_REJECTED = "rejected_target"


class Dataset(NamedTuple):
    folder: Path
    config: dict[str, Any]
    cameras: list[Camera]


def find_datasets(scenes: Any, of_commentary: bool = False) -> list[Dataset]:
    """The datasets that SCENES names; nothing, if it names scenes."""
    names = [scenes] if isinstance(scenes, (str, os.PathLike)) or not isinstance(scenes, Sequence) else scenes
    paths = [Path(name).expanduser() for name in names if isinstance(name, (str, os.PathLike))]
    folders = [path for path in paths if (path / MARKER).exists()]
    if folders and len(folders) < len(names):
        raise InputError(f"{folders[0]} is a dataset, but not all of SCENES are. Give datasets, or scenes.")
    datasets = []
    for folder in folders:
        config = finished_header(folder)["config"]
        if ("commentary" in config) != of_commentary:
            fix = (
                "has no commentary. Make it with --commentary."
                if of_commentary
                else "is commentary, for train language."
            )
            raise InputError(f"{folder} {fix}")
        if config["horizon"] < 4 or config["rate"] % 2:
            raise InputError(f"{folder} has no pose at each half second to 4 s. Make it with --horizon 4 --rate 2.")
        datasets.append(Dataset(folder, config, [view for view in dataset_cameras(folder) if isinstance(view, Camera)]))
    return datasets


class DatasetRows:
    """The samples of some datasets, as one policy reads them. With `pairs` they have PAIR, which is NaN in the
    rejected plan of a row that is no takeover."""

    def __init__(self, datasets: Sequence[Dataset], policy: Observer, pairs: bool = False) -> None:
        self._policy, self._pairs = policy, pairs
        for dataset in datasets:
            if missing := [camera.name for camera in policy.cameras if camera not in dataset.cameras]:
                raise InputError(
                    f"{dataset.folder} has no images of the network's camera {missing[0]!r}. Make it with that --rig."
                )
            if policy.observation is not None and dataset.config.get("observation") != asdict(policy.observation):
                flags = " ".join(f"--observation {key}={value:g}" for key, value in asdict(policy.observation).items())
                raise InputError(f"{dataset.folder} lacks the network's history and lanes. Make it with {flags}.")
        self._shards, self._held_out = (
            [(one, path) for one in datasets for path in shard_paths(one.folder) if path.parent.name == split]
            for split in (TRAIN, VALIDATION)
        )
        self.has_validation = bool(self._held_out)
        if not self._shards:
            raise InputError(f"{datasets[0].folder} has no rows in its train split. Make it with --validation 0.")
        rejected = (read_shard(path, [_REJECTED])[_REJECTED] for _, path in self._shards)
        if pairs and all(column.null_count == len(column) for column in rejected):
            raise InputError(
                f"{datasets[0].folder} has no takeover in its train split. Make it with --planner RUN --mix takeover=1."
            )
        columns = [REAL_IMAGE + camera.name for camera in policy.cameras if not pairs]
        self.has_real_images = bool(columns) and any(
            (self._real_paths(dataset, read_shard(path, columns)) != "").all(0).any() for dataset, path in self._shards
        )

    def stream(self, megabytes: float, rng: np.random.Generator) -> Iterator[dict[str, Array]]:
        """The train split's shards in random order: once if they fit the memory, and otherwise endlessly."""
        size = 0
        while not 0 < size <= megabytes * 2**20:
            for index in rng.permutation(len(self._shards)):
                samples = self._samples(*self._shards[index])
                size += sum(column.nbytes for column in samples.values())
                yield samples

    def validation(self, rng: np.random.Generator) -> Iterator[dict[str, Array]]:
        return (self._samples(*self._held_out[index]) for index in rng.permutation(len(self._held_out)))

    def _real_paths(self, dataset: Dataset, table: pa.Table) -> Array:
        """(cameras, n), and "" where a row has no such image."""
        names = [REAL_IMAGE + camera.name for camera in self._policy.cameras]
        if not set(names) <= set(table.column_names):
            return np.full((len(names), len(table)), "", object)
        return np.array([as_numpy(name, table[name].combine_chunks(), dataset.config)[:, -1] for name in names])

    def _samples(self, dataset: Dataset, path: Path) -> dict[str, Array]:
        cameras, stride = self._policy.cameras, int(dataset.config["rate"]) // 2
        features = Features if self._policy.observation is None else PolylineFeatures
        names = [*features._fields, "target", "control", *(IMAGE + camera.name for camera in cameras)]
        names += [_REJECTED] * self._pairs
        table = read_shard(path, [*names, "vehicle", *(REAL_IMAGE + camera.name for camera in cameras)])
        columns = {name: as_numpy(name, table[name].combine_chunks(), dataset.config) for name in names}
        images = {camera.name: decode_images(columns[IMAGE + camera.name][:, -1]) for camera in cameras}
        vehicles = np.column_stack(table["vehicle"].combine_chunks().flatten()).astype(np.float32)
        samples = self._policy.prepare(features._make(columns[name] for name in features._fields), images, vehicles)
        samples.update({TARGET: columns["target"][:, stride - 1 :: stride][:, :8], CONTROL: columns["control"]})
        if self._pairs:
            samples[PAIR] = np.stack([samples[TARGET], columns[_REJECTED][:, stride - 1 :: stride][:, :8]], axis=1)
        if self.has_real_images:
            paths = self._real_paths(dataset, table)
            samples["real.present"] = present = (paths != "").all(0)
            for camera, its_paths in zip(cameras, paths):
                samples[f"real.{camera.name}"] = photos = np.zeros_like(images[camera.name])
                for row in np.flatnonzero(present):
                    photos[row] = _photo(its_paths[row], camera)
        return samples


def _photo(path: str, camera: View) -> Array:
    try:
        with Image.open(path) as image:
            image.draft("RGB", (camera.width, camera.height))
            return np.asarray(image.convert("RGB").resize((camera.width, camera.height), Image.Resampling.BOX))
    except OSError as error:
        raise InputError(f"cannot read the real image {path} ({one_line(error)}). Put the log back there.") from error
