"""What --split names: one of NAVSIM's splits, or one of nuPlan's scenario filters."""

from __future__ import annotations

from pathlib import Path
from typing import Union

from driving.logs.navsim.splits import Split, find_split, read_split, read_yaml
from driving.logs.nuplan_filter import ScenarioFilter, is_filter, parse_filter
from driving.support.errors import InputError
from driving.support.files import PathLike, text_hash

AnySplit = Union[Split, ScenarioFilter]


def read_any_split(path: Path) -> AnySplit:
    content = read_yaml(path)
    return parse_filter(path, content) if is_filter(content) else read_split(path, content)


def read_scenario_filter(name: PathLike) -> ScenarioFilter:
    split = read_any_split(find_split(name))
    if not isinstance(split, ScenarioFilter):
        raise InputError(f"{name} is one of NAVSIM's splits. Take all the tokens here, and give the split to `bench`.")
    return split


def split_hash(split: AnySplit) -> str:
    if isinstance(split, ScenarioFilter):
        return text_hash(repr(split))
    return text_hash(repr(split._replace(logs=split.logs and sorted(split.logs))))  # type: ignore[arg-type]
