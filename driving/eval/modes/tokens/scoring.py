"""Scoring one token on its own. Extended comfort needs its neighbour, and is added when the run ends."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from driving.eval.modes.one_shot import causes_of
from driving.geometry.poses import to_local
from driving.logs.navsim.metric_cache import on_navsim_clock, states_at
from driving.metrics.outcome import Event, Outcome
from driving.metrics.pdm.frame import V1, V2
from driving.metrics.pdm.pdm_closed import DENSE_TIMES
from driving.metrics.pdm.prepare import FORGIVABLE, forecast, human_plan, prepare
from driving.metrics.pdm.scoring import HUMAN_FILTER, METRICS, MULTIPLIER, PROGRESS, SUB_SCORES, TOTAL, Prepared, score
from driving.scene.actions import NAVSIM_TIMES, Plan
from driving.scene.files import scene_hash
from driving.scene.navsim_token import METRICS_OF, UNLABELLED
from driving.scene.scene import Scene
from driving.support.arrays import Array, unchecked
from driving.support.errors import UnscorableError

Facts = Mapping[str, Any]  # as from `facts_of`


def prepare_any(scene: Scene) -> Prepared:
    """As `prepare`, and true to a token's bare lights and to its having no human."""
    if scene.token is not None and scene.token.origin == UNLABELLED:
        raise UnscorableError("no labels: only NAVSIM's server scores a private split")
    prepared, token = prepare(scene), scene.token
    if token is None:
        return prepared
    frame = prepared.frame
    if len(token.bare_lights):
        frame.roles[token.bare_lights], reference = 0, reference_plan(scene)
        for version in (V1, V2):
            rows = score([prepared], reference[None, None], DENSE_TIMES, version)[:, 0, 0]
            frame.reference[version] = rows[PROGRESS] * rows[MULTIPLIER]
        rows = score([prepared], human_plan(scene)[None, None], NAVSIM_TIMES, V2)
        frame.forgiven[FORGIVABLE] = rows[FORGIVABLE, 0, 0] == 0
    if not token.has_human:
        frame.forgiven[:] = 0
    return prepared


def reference_plan(scene: Scene) -> Array:
    """(41, 3) in the ego frame: the cached one, or else that of NAVSIM 2.2's PDM-Closed."""
    if scene.navsim is None:
        return forecast(scene).best(V2)
    return to_local(scene.navsim.reference_plan, scene.ego[scene.start])


def facts_of(scene: Scene) -> dict[str, Any]:
    """What a run needs to know of a token besides its prepared frame. A store keeps this in its index."""
    assert scene.token is not None
    return {
        "log": scene.log,
        "hash": scene_hash(scene),
        "origin": scene.token.origin,
        "time_us": scene.token.time_us,
        "synthetic": scene.token.synthetic,
        "ego": scene.ego[scene.start].tolist(),
        "human_plan": human_plan(scene).tolist() if scene.token.has_human else None,
    }


def logged_plan(facts: Facts) -> Plan:
    return unchecked(Plan, poses=np.array(facts["human_plan"]), times=NAVSIM_TIMES)


def as_sampled(plan: Plan, now: int) -> Array:
    """(41, 3) at DENSE_TIMES, as NAVSIM's clock takes them at `now` microseconds. That moves EP by about 1e-7."""
    poses, times = plan.poses, on_navsim_clock(plan.times, now)
    if plan.times[0] > 0:
        poses, times = np.vstack([np.zeros(3), poses]), np.append(now, times)
    return states_at(on_navsim_clock(DENSE_TIMES, now), times, poses)


def judge(prepared: Prepared, origin: str, now: int, plan: Plan) -> Outcome:
    poses = as_sampled(plan, now)[None, None]
    return outcome_of(
        {
            metric: score([prepared], poses, DENSE_TIMES, METRICS[metric], HUMAN_FILTER)[:, 0, 0]
            for metric in METRICS_OF[origin]
        }
    )


def outcome_of(rows_by_metric: Mapping[str, Array]) -> Outcome:
    scores, causes = {}, []
    for metric, array in rows_by_metric.items():
        rows = array.tolist()
        parts = {name: rows[row] for name, row in SUB_SCORES[metric].items() if not math.isnan(rows[row])}
        scores.update({metric: rows[TOTAL], **{f"{metric}_{name}": value for name, value in parts.items()}})
        # PDMS's progress is 0 after any crash, however far the plan went.
        causes += causes_of(parts if metric == "epdms" or rows[MULTIPLIER] else {**parts, "ep": 1.0})
    return Outcome(scores, [Event(cause) for cause in dict.fromkeys(causes)])


def plain_plan(plan: Plan) -> list[list[float]]:
    """Rows of x, y, heading and time, for the journal."""
    return np.column_stack([plan.poses, plan.times]).tolist()


def plan_from(rows: Any) -> Plan:
    """The inverse of `plain_plan`."""
    array = np.array(rows)
    return unchecked(Plan, poses=array[:, :3], times=array[:, 3])
