"""The scores that need more than one token: extended comfort, and the two stages."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from driving.eval.modes.one_shot import at_every_step, causes_of
from driving.eval.modes.tokens.scoring import Facts, logged_plan, plan_from
from driving.geometry.grid import make_grid
from driving.geometry.path import make_path
from driving.geometry.polylines import Polylines
from driving.geometry.poses import to_world
from driving.geometry.vehicle import STATE_SIZE, Vehicle
from driving.logs.navsim.splits import Pair
from driving.metrics.pdm import two_stage
from driving.metrics.pdm.comfort import EC_GAP
from driving.metrics.pdm.frame import AGENT_STEPS, STATES, V2, make_frame
from driving.metrics.pdm.scoring import EC, Prepared, score
from driving.runs.navsim_tables import TWO_STAGES
from driving.scene.actions import Plan
from driving.scene.navsim_token import METRICS_OF

_LONGEST_GAP = 0.55  # s
_KEYS = [f"epdms_{name}" for name in two_stage.COLUMNS[:-1]] + ["epdms"]

Entry = dict[str, Any]


class _Comfort:
    """Extended comfort reads nothing but the two rollouts, so they are driven in an empty world."""

    def __init__(self) -> None:
        states, nobody = np.zeros((0, AGENT_STEPS, 5)), np.zeros(0, np.int64)
        empty: Any = {
            "history": (0, 3),
            "forgiven": (0,),
            "roles": (0,),
            "red_polygons": (0,),
            "red_active": (0, STATES),
        }
        agents: tuple[Any, Any, Any, Any] = states, states[..., 0], np.zeros((0, 3)), nobody
        frame = make_frame(np.zeros(STATE_SIZE), Vehicle(), *agents, previous_ego=(STATE_SIZE,), **empty)
        self._world = Prepared(frame, make_grid(Polylines.of([], 2), nobody), make_path(np.eye(2, 3)))

    def __call__(self, now: Facts, before: Facts, plan: Plan, earlier: Plan) -> float:
        if plan.times.tobytes() != earlier.times.tobytes():
            plan, earlier = at_every_step(plan), at_every_step(earlier)
        self._world.frame.ego[:], self._world.frame.previous_ego[:] = now["ego"], before["ego"]
        return float(
            score([self._world], plan.poses[None, None], plan.times, V2, 0, earlier.poses[None, None])[EC, 0, 0]
        )

    def of_planner(self, now: Entry, before: Entry) -> float:
        """It is 0 without both plans, so that leaving one out cannot raise the other's score."""
        if "plan" not in now or "plan" not in before:
            return 0.0
        return self(now["token"], before["token"], plan_from(now["plan"]), plan_from(before["plan"]))

    def of_human(self, now: Facts, before: Facts) -> float:
        return self(now, before, logged_plan(now), logged_plan(before))


def _with_comfort(scores: Mapping[str, float], comfort: float) -> dict[str, float]:
    """From a total over 14 to one over 16."""
    multiplier = scores[_KEYS[0]] * scores[_KEYS[1]] * scores[_KEYS[2]] * scores[_KEYS[3]]
    return {**scores, "epdms": (14 * scores["epdms"] + 2 * multiplier * comfort) / 16, "epdms_ec": comfort}


def _add_comfort(entry: Entry, comfort: float) -> None:
    if entry["status"] == "ok":
        entry["scores"] = _with_comfort(entry["scores"], comfort)
        entry["events"] = [*entry["events"], *({"cause": cause} for cause in causes_of({"ep": 1.0, "ec": comfort}))]


def pair_neighbours(entries: Sequence[Entry]) -> None:
    """Give extended comfort to each real token that has another of its log 0.5 s before it."""
    real = [entry for entry in entries if "token" in entry and not entry["token"]["synthetic"]]
    real = [entry for entry in real if "epdms" in METRICS_OF[entry["token"]["origin"]]]
    real.sort(key=lambda entry: (entry["log"], entry["token"]["time_us"]))
    comfort = _Comfort()
    for before, now in zip(real, real[1:]):
        gap = (now["token"]["time_us"] - before["token"]["time_us"]) / 1e6
        if before["log"] != now["log"] or gap > _LONGEST_GAP:
            continue
        if round(10 * gap) != EC_GAP:
            warning = f"{before['id']} is {gap:g} s before it, not 0.5 s, so it has no extended comfort"
            now["warnings"] = [*now.get("warnings", ()), warning]
            continue
        _add_comfort(now, comfort.of_planner(now, before))
        now["human"] = _with_comfort(now["human"], comfort.of_human(now["token"], before["token"]))


def pair_stages(entries: Sequence[Entry], groups: Sequence[Sequence[Pair]]) -> list[dict[str, float]]:
    """Give each group's scores to its first token. Returns the means of the first stage, the second, and both.

    A group with a token that cannot be read scores 0.
    """
    by_id, comfort = {entry["id"]: entry for entry in entries}, _Comfort()
    means = np.zeros((len(groups), 3, len(_KEYS)))
    for group, out in zip(groups, means):
        sides = [[by_id[pair[side]] for pair in group] for side in (0, 1)]
        if all("token" in entry for side in sides for entry in side):
            shared = [comfort.of_planner(now, before) for now, before in zip(*sides)]
            parts = [[[entry["scores"].get(key, 0.0) for key in _KEYS[:8]] for entry in side] for side in sides]
            ends = [to_world(side[0].get("plan", [[0.0, 0.0]])[-1][:2], side[0]["token"]["ego"]) for side in sides]
            starts = [[entry["token"]["ego"][:2] for entry in side[1:]] for side in sides]
            found = two_stage.aggregate(np.array(parts), np.array(shared), np.array(ends), np.array(starts))
            out[:] = found.stage_one.mean(0), found.stage_two.mean(0), found.combined
            for entry, value in (item for side in sides for item in zip(side, shared)):
                if "epdms_ec" not in entry["scores"]:
                    _add_comfort(entry, value)
        totals = dict(zip((f"{TWO_STAGES}_stage_one", f"{TWO_STAGES}_stage_two", TWO_STAGES), out[:, -1].tolist()))
        totals.update({f"pseudo_{key}": value for key, value in zip(_KEYS[:-1], out[2].tolist())})
        sides[0][0]["scores"] = {**sides[0][0]["scores"], **totals}
    return [dict(zip(_KEYS, row)) for row in means.mean(0).tolist()]
