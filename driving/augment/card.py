"""The dataset's card: what it holds, how it was made, and whose data it comes from."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from driving.augment.drives import EXPERT
from driving.augment.folder import MARKER, SHEET, SPLITS
from driving.augment.recovery import FAR, FAR_DRAWS, FAR_KEPT
from driving.augment.settings import KINDS
from driving.scenarios.generated.suites import SIZES
from driving.scenarios.refs import Problem, SceneRef
from driving.scene.scene import Scene

_BY_NC_SA = "[CC BY-NC-SA 4.0](https://creativecommons.org/licenses/by-nc-sa/4.0/)"
_INHERITED = "This dataset is made from it, so it is for non-commercial use, with this credit and under the same terms."
_MOTIONAL = f"{_BY_NC_SA} and [Motional's terms](https://www.nuscenes.org/terms-of-use)"
_ARGOVERSE = f"Argoverse 2 (Wilson et al., 2021) is © 2022 Argo AI, LLC, under {_BY_NC_SA}. {_INHERITED}"
_NUPLAN = f"nuPlan (Caesar et al., 2021) is © Motional, under {_MOTIONAL}. {_INHERITED}"
_GENERATED = "Generated scenes are made by `driving` itself, and hold nobody else's data."
_TERMS = {
    "kitti": f"KITTI (Geiger et al., 2013) is under CC BY-NC-SA 3.0. {_INHERITED} Its map here is synthetic.",
    **dict.fromkeys((*SIZES, "scenario"), _GENERATED),
    **dict.fromkeys(("av2-forecasting", "av2-sensor"), _ARGOVERSE),
    **dict.fromkeys(("nuplan", "nuplan-scenario"), _NUPLAN),
    "scenarionet": "ScenarioNet files keep the licence of the dataset that they were converted from, and so does this "
    f"one. nuScenes (Caesar et al., 2020) and nuPlan are © Motional, under {_MOTIONAL}; Argoverse 2 is © 2022 Argo AI, "
    f"LLC, under {_BY_NC_SA}. All three are for non-commercial use.",
    "lanelet2": "Track files and their Lanelet2 maps keep the licence of their dataset, and so does this one. TAF-BW "
    "(Zipfl et al., 2020; Fleck et al., 2018) is by the FZI Research Center for Information Technology, under "
    f"{_BY_NC_SA}. For INTERACTION (Zhan et al., 2019) or another source, add its terms here before you share it.",
    "py123d": "py123d's logs keep the licence of the dataset that they were converted from, and so does this one. Add "
    "its terms here before you share it.",
    "routes": "The roads and routes come from the OpenDRIVE towns and route files that were given, and keep their "
    "licences. CARLA's own are by the CARLA team (Dosovitskiy et al., 2017).",
}
_UNKNOWN = (
    "Scene files, stores and scenes built in code do not record where they come from. The licence and credit of "
    "their source apply to this dataset: add them here before you share it."
)
_CAUSES = {
    "start_offroad": "the perturbed state is off the road",
    "start_in_contact": "the perturbed state touches an agent",
    "too_sharp": "every way back needs more steering or grip than a car has",
    "no_return": "no way back ends on the drive's path",
    "collision": "the target touches an agent",
    "offroad": "the target leaves the road",
    "red_light": "the target runs a red light that the drive does not",
    "wrong_way": "the target drives further off the route's lanes than the drive does",
    "expert_fails_too": "the expert does not avoid a failure either",
    "scene_ends": "the scene ends within the horizon",
}
_COMMENTARY = (
    "Each row is a prompt about a moment of driving, and its answer. **The answers are made by rules**, from the "
    "simulator and the rule-based `expert`. No person and no model wrote them.",
    "Rows of the kind `logged` are at a log's own states. Those of the kind `driven` are from a simulated drive with "
    "mistakes. Any pictures are drawn by `driving`, and are no photographs.",
)
_OF_COMMENTARY = (
    "version",
    "scenes",
    "only",
    "subset",
    "limit",
    "density",
    "validation",
    "traffic",
    "seed",
    "commentary",
)
_MOST_NAMED = 50
_MARKUP = re.compile(r"[\\`*\[\]<>&|~$@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.", re.IGNORECASE)


def terms_of(source: SceneRef | Scene) -> str:
    if isinstance(source, Scene):
        return _UNKNOWN
    base = json.loads(source.settings).get("base")
    return terms_of(SceneRef(*base)) if base else _TERMS.get(source.kind, _UNKNOWN)


def summarise(entries: Sequence[Mapping[str, Any]], mix: Iterable[str], problems: Sequence[Problem]) -> dict[str, Any]:
    """From the journal's entries."""
    splits = {split: _added(e["rows"] for e in entries if e["split"] == split) for split in SPLITS}
    kinds = _added(splits.values())
    rejected = {kind: _added(entry["rejected"].get(kind, {}) for entry in entries) for kind in KINDS}
    return {
        "rows": sum(kinds.values()),
        "kinds": {kind: kinds.get(kind, 0) for kind in mix},
        "splits": {split: rows for split, rows in splits.items() if rows},
        "rejected": {kind: causes for kind, causes in rejected.items() if causes},
        **{key: sum(entry.get(key, 0) for entry in entries) for key in (FAR_DRAWS, FAR_KEPT)},
        "scenes": len(entries),
        "expert_scenes": sum(entry["driver"] == EXPERT for entry in entries),
        "logs": len({entry["log"] for entry in entries}),
        "problems": [problem._asdict() for problem in sorted(problems)],
    }


def _added(counts: Iterable[Mapping[str, int]]) -> dict[str, int]:
    total: Counter[str] = Counter()
    for count in counts:
        total.update(count)
    return dict(sorted(total.items()))


def card(config: Mapping[str, Any], summary: Mapping[str, Any], terms: Iterable[str]) -> str:
    """In Markdown."""
    problems, is_commentary = summary["problems"], "commentary" in config
    if is_commentary:
        config = {key: value for key, value in config.items() if key in _OF_COMMENTARY}
    parts = [
        "# A driving dataset",
        f"{summary['rows']:,} rows from {summary['scenes']:,} scenes of {summary['logs']:,} logs, made by `driving "
        f"augment` {config['version']}. No log is in two splits. `driving`'s docs/"
        f"{'language' if is_commentary else 'augment'}.md describes the columns.",
        *(_COMMENTARY if is_commentary else _contents(config, summary)),
        "## Licence and credit",
        *sorted(set(terms)),
        "## Settings",
        _table(["Setting", "Value"], [[key, _literal(_brief(key, value))] for key, value in config.items()]),
    ]
    if problems:
        rows = [[_literal(p["id"]), p["status"], _literal(p["reason"])] for p in problems[:_MOST_NAMED]]
        parts += ["## Scenes left out", _table(["Scene", "Status", "Reason"], rows)]
        parts += [f"All {len(problems):,} are in `{MARKER}`."] * (len(problems) > _MOST_NAMED)
    return "\n\n".join(parts) + "\n"


def _contents(config: Mapping[str, Any], summary: Mapping[str, Any]) -> list[str]:
    splits = summary["splits"]
    counts = [
        [
            kind,
            *(f"{rows.get(kind, 0):,}" for rows in splits.values()),
            f"{summary['kinds'].get(kind, 0) / summary['rows']:.1%}",
            f"{share:.1%}",
        ]
        for kind, share in config["mix"].items()
    ]
    parts = [_table(["Kind", *splits, "Share", "Asked for"], counts)]
    if summary["expert_scenes"]:
        parts.append(
            f"In {summary['expert_scenes']:,} of the scenes there is no logged human, or there are hazards that the "
            "human never met. There the drive of the rule-based `expert` takes the log's place, among the simulated "
            "agents of that drive. The column `driver` tells these rows from logged ones."
        )
    if config["cameras"]:
        parts.append("The images are rasterized boxes and map. A real image is only ever named, by its path.")
    return [
        *parts,
        f"![Rows of each kind]({SHEET})",
        "From above, the ego and its past are blue, the target is green, and a takeover's rejected target is red. "
        "The logged path is dotted.",
        "## Rejections",
        *_rejections(summary),
    ]


def _rejections(summary: Mapping[str, Any]) -> list[str]:
    causes = summary["rejected"].items()
    rows = [[kind, f"`{cause}`: {_CAUSES[cause]}", f"{n:,}"] for kind, found in causes for cause, n in found.items()]
    parts = [_table(["Kind", "Cause", "Draws"], rows) if rows else "None."]
    if far := summary[FAR_DRAWS]:
        parts.append(
            f"Of {far:,} draws offset by more than {FAR:g} m that start on the road and clear of others, "
            f"{summary[FAR_KEPT] / far:.1%} were kept."
        )
    return parts


def _brief(key: str, value: Any) -> str:
    if key == "cameras":
        value = [f"{view['name']} {view['width']}x{view['height']}" for view in value]
    if isinstance(value, dict):
        value = [f"{name}={part}" for name, part in value.items()]
    if isinstance(value, list):
        more = f", and {len(value) - _MOST_NAMED} more" * (len(value) > _MOST_NAMED)
        value = ", ".join(value[:_MOST_NAMED]) + more
    return "none" if value in (None, "") else str(value)


def _literal(text: str) -> str:
    """A table's cell in which nothing is markup, a link or HTML."""
    return _MARKUP.sub(lambda found: f"&#{ord(found[0])};", " ".join(text.split()))


def _table(head: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [head, ["---"] * len(head), *rows])
