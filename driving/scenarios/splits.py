"""What --split names: one of NAVSIM's splits, or one of nuPlan's scenario filters."""

from __future__ import annotations

from pathlib import Path
from typing import Union

from driving.logs.navsim.splits import Split, read_split, read_yaml
from driving.logs.nuplan_filter import ScenarioFilter, is_filter, parse_filter
from driving.support.files import text_hash

AnySplit = Union[Split, ScenarioFilter]


def read_any_split(path: Path) -> AnySplit:
    content = read_yaml(path)
    return parse_filter(path, content) if is_filter(content) else read_split(path, content)


def split_hash(split: AnySplit) -> str:
    if isinstance(split, ScenarioFilter):
        return text_hash(repr(split))
    return text_hash(repr(split._replace(logs=split.logs and sorted(split.logs))))  # type: ignore[arg-type]
