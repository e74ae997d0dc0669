"""The scenes that a run trains on, and those that it evaluates on."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from driving.augment.reading import shard_paths
from driving.rewards.presets import MODELS_ALONE
from driving.scenarios.generated.suites import CITIES, PLAIN, SIZES, TYPES
from driving.scenarios.hard_cases import hard_cases
from driving.scenarios.loader import Loader
from driving.scenarios.loading import as_scene_objects
from driving.scenarios.names import SUITE, absolute_names
from driving.scenarios.stream import scene_sources
from driving.scene.moments import at_moment, moment_count
from driving.scene.scene import Scene
from driving.scene.subsets import EmptySubsetError, subset_of
from driving.support.errors import InputError
from driving.training.config import TrainConfig
from driving.training.data.datasets import Dataset, find_datasets
from driving.training.registry import ALGORITHMS

_TRAIN_SCENES = 46_000  # of the unbounded suite, unless --limit says otherwise
_TRAINING_SUITES = {"train": 1, "city-train": 1, "avenues": 2}  # times that, since an avenue's scene is short
_HAZARDS = "suite:hazards"
_NOT_LOGS = (*SIZES, "routes", "scenario")


class TrainingScenes(NamedTuple):
    train: Sequence[Any]  # scenes, or references to them; none if it trains on datasets
    evaluation: Sequence[Any]
    about: str  # what the evaluation's scenes are
    one_shot: bool = False  # the evaluation's scenes are moments, to be scored in one shot
    held_out: bool = False  # the logs of the subset val were taken out of SCENES, unasked
    datasets: Sequence[Dataset] = ()

    @property
    def shards(self) -> list[Path]:
        return [path for dataset in self.datasets for path in shard_paths(dataset.folder)]


def training_scenes(config: TrainConfig, evaluates: bool, stored: Mapping[str, Any] | None) -> TrainingScenes:
    """A resumed run, whose config is `stored`, holds logs out if it did so before."""
    selection, log_of = config.selection, Loader().log_of
    if datasets := find_datasets(selection.scenes, "commentary" in ALGORITHMS[config.algorithm].supports):
        if "datasets" not in ALGORITHMS[config.algorithm].supports and config.reward.preset != MODELS_ALONE:
            raise InputError(
                f"{config.algorithm} needs scenes to drive, and a dataset has none. Use il, or grpo with a reward "
                "model alone, or give scenes."
            )
        if config.resources.cluster is not None:
            raise InputError("a dataset is read on this machine. Drop --ray.")
        if selection.perturb or selection.subset == "val":
            raise InputError("a dataset's rows are fixed, and its train split is read. Drop --perturb and --subset.")
    moments = config.reward.one_shot and not config.reward.two_stages  # a one-shot scene ends before the second stage
    train = [] if datasets else _training_sources(config, moments)
    chooses = evaluates and selection.eval_scenes is None and selection.splat is None and _are_logs(train)
    held: Sequence[Any] = []
    if selection.subset is None and (chooses if stored is None else stored.get("held_out")):
        is_held = [subset_of(log_of(source)) == "val" for source in train]
        if 0 < sum(is_held) < len(train):
            train, held = ([one for one, flag in zip(train, is_held) if flag == wanted] for wanted in (False, True))
    held_out = bool(held)
    if chooses and selection.subset == "train":
        held = _held_out_sources(config, moments)
    if held and selection.eval_scenes is None:
        logs = len(set(map(log_of, held)))
        return TrainingScenes(train, held, f"{logs} held-out log{'s' * (logs > 1)}", moments, held_out)
    if chooses and stored is None and selection.subset != "val":
        warnings.warn(
            "these logs do not split into train and val, so the evaluation is on the generated hazards. "
            "Give more logs, or name others with --eval.",
            stacklevel=2,
        )
    evaluation, about, one_shot = _evaluation_sources(config, train, moments)
    if evaluates and (shared := set(map(log_of, evaluation)) & set(map(log_of, train))):
        about += ", some of which it trains on"
        warnings.warn(
            f"the evaluation is on {len(shared)} of the logs that it trains on, such as {min(shared)}, so its scores "
            "will be too good. Use --subset train without --eval, or give --eval other logs.",
            stacklevel=2,
        )
    return TrainingScenes(train, evaluation, about, one_shot, held_out, datasets)


def _are_logs(sources: Sequence[Any]) -> bool:
    return bool(sources) and all(
        one.has_human and one.script is None if isinstance(one, Scene) else one.kind not in _NOT_LOGS for one in sources
    )


def _sources(scenes: Any, moments: bool, **options: Any) -> Sequence[Any]:
    objects = as_scene_objects(scenes, options.get("subset"))
    if objects and moments:
        return [at_moment(scene, moment) for scene in objects for moment in range(moment_count(scene))]
    return scene_sources(scenes, one_shot=moments, **options)


def _training_sources(config: TrainConfig, moments: bool) -> Sequence[Any]:
    selection = config.selection
    options = {**selection.options, "subset": selection.subset, "progress": config.output.progress}
    names = [] if as_scene_objects(selection.scenes) else absolute_names(selection.scenes)
    usual = _TRAIN_SCENES // len(TYPES) if options["only"] else _TRAIN_SCENES  # as many as one type has among all
    if len(names) == 1 and hard_cases(names[0]) and not options["limit"]:
        options["limit"] = usual
    if "train" in names and config.reward.one_shot and not options["limit"]:
        raise InputError(f"{config.reward.preset} needs a logged human, which train lacks. Give logs, or demo.")
    if names and set(names) <= set(_TRAINING_SUITES) and not options["limit"]:
        limits = {name: _TRAINING_SUITES[name] * usual // (30 if moments else 1) for name in names}  # moments a scene
        parts = (_sources(SUITE + name, moments, **{**options, "limit": limit}) for name, limit in limits.items())
        sources: Sequence[Any] = [source for part in parts for source in part]
    else:
        sources = _sources(selection.scenes, moments, **options)
    if config.reward.one_shot and names:
        sources = _without_city_hazards(sources)
        if not sources:
            raise InputError(f"{config.reward.preset} scores only a city's scenes without hazards. Use --only Plain.")
    return sources


def _without_city_hazards(sources: Sequence[Any]) -> list[Any]:
    return [one for one in sources if isinstance(one, Scene) or one.kind not in CITIES or PLAIN in one.key]


def in_one_shot(scenes: TrainingScenes, config: TrainConfig) -> TrainingScenes:
    """With the evaluation's moments in place of its whole scenes, which for a city have no logged human."""
    if scenes.one_shot:
        return scenes
    given, maps = config.selection.eval_scenes, config.selection.options["maps"]
    moments = _without_city_hazards(_sources("suite:city" if given is None else given, True, maps=maps))
    return scenes._replace(evaluation=moments, one_shot=True)


def _held_out_sources(config: TrainConfig, moments: bool) -> Sequence[Any]:
    try:
        return _sources(config.selection.scenes, moments, **config.selection.options, subset="val")
    except EmptySubsetError:
        return []


def _evaluation_sources(config: TrainConfig, train: Sequence[Any], moments: bool) -> tuple[Sequence[Any], str, bool]:
    """Those of --eval or its default, what they are, and whether they are one-shot scenes."""
    selection = config.selection
    if selection.splat is not None and train and selection.eval_scenes in (None, "hazards", _HAZARDS):
        return train, "the splat's scenes", moments  # it shows no other place
    if selection.eval_scenes is None:
        in_city = not as_scene_objects(selection.scenes) and "city-train" in absolute_names(selection.scenes)
        if in_city or ALGORITHMS[config.algorithm].scenes == "city-train":
            return scene_sources("suite:city"), "the generated city", False
        return scene_sources(_HAZARDS), "the generated hazards", False
    maps = selection.options["maps"]
    sources = scene_sources(selection.eval_scenes, maps=maps)
    if one_shot := moments and _are_logs(sources):
        sources = _sources(selection.eval_scenes, True, maps=maps)
    return sources, "the scenes of --eval", one_shot
