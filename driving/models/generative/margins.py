"""How near a plan comes to the road's edges, and to agents that keep their velocities. It reads only the features."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from driving.compiled.jit import kernel
from driving.geometry.poses import cos_sin
from driving.models.generative.waypoints import TIMES
from driving.scene.observation import Features
from driving.scene.segment_kinds import ROAD_EDGE
from driving.support.arrays import Array, for_kernel

SURROUNDINGS, MARGINS = ("neighbours", "edges", "vehicle"), 3 * len(TIMES)
_AGENTS, _EDGES = 16, 24  # the nearest, which count
_FAR, _AHEAD = 5.0, 1.0  # m, the most that a gap is; and s for which a pose is carried on, as for the time to collision


def surroundings(features: Features, vehicles: Array) -> dict[str, Array]:
    """`edges` are the road's, as agents that have no width. Who follows the ego is not among the `neighbours`."""
    agents, segments = features.agents[:, :_AGENTS].copy(), features.segments
    agents[..., 9] *= (agents[..., 0] > -vehicles[:, 2:3]) | (agents[..., 4] < 0.5)
    middles, is_edge = segments[..., :2] + 0.5 * segments[..., 2:4], segments[..., 4] == ROAD_EDGE
    away = np.where(is_edge, np.abs(middles - features.route[:, 3, None]).sum(2), np.inf)
    nearest = np.arange(len(away))[:, None], np.argsort(away, axis=1, kind="stable")[:, :_EDGES]
    edges, steps = np.zeros((len(away), _EDGES, agents.shape[2]), np.float32), segments[nearest][..., 2:4]
    edges[..., :2], edges[..., 6], edges[..., 9] = middles[nearest], np.linalg.norm(steps, axis=2), is_edge[nearest]
    edges[..., 2:4] = steps / edges[..., 6:7].clip(min=1e-6)
    return {"neighbours": agents, "edges": edges, "vehicle": vehicles.astype(np.float32)}


def clearances(seen: Mapping[str, Array], plans: Array, of: str = "neighbours", ahead: float = 0.0) -> Array:
    """(B, n, 8) m from the ego's box to the nearest box, `ahead` seconds straight on from each pose.

    A gap is the widest across a side of either box, and below 0 where they overlap.
    """
    out, (boxes, vehicles) = np.empty(plans.shape[:3]), (for_kernel(seen[key], np.float32) for key in (of, "vehicle"))
    _clearances(boxes, vehicles, for_kernel(plans), ahead, out)
    return out


def margins(seen: Mapping[str, Array], plans: Array) -> Array:
    """(B, n, MARGINS) float32 for a network, of plans (B, n, 8, 3): 0 far from everything, and about 2 at a touch."""
    parts = clearances(seen, plans), clearances(seen, plans, ahead=_AHEAD), clearances(seen, plans, "edges")
    gaps = np.concatenate(parts, axis=2, dtype=np.float32)
    return 1.8 - 2.0 * gaps / (np.abs(gaps) + 0.5)


@kernel
def _clearances(agents: Array, vehicles: Array, plans: Array, ahead: float, out: Array) -> None:
    for b in range(len(out)):
        wide, front, rear = 0.5 * vehicles[b, 0], 1.0 * vehicles[b, 1], 1.0 * vehicles[b, 2]
        long, centre = 0.5 * (front + rear), 0.5 * (front - rear)
        for n in range(out.shape[1]):
            for k in range(out.shape[2]):
                cos, sin = cos_sin(plans[b, n, k, 2])
                x, y = plans[b, n, k, 0], plans[b, n, k, 1]
                step = (x - plans[b, n, k - 1, 0]) * cos + (y - plans[b, n, k - 1, 1]) * sin if k else x
                on, time = centre + 2.0 * step * ahead, 0.5 * (k + 1) + ahead
                x, y, least = x + on * cos, y + on * sin, _FAR
                for agent in agents[b]:
                    dx, dy = agent[0] + time * agent[4] - x, agent[1] + time * agent[5] - y
                    if not agent[9] or abs(dx) + abs(dy) > 14.0 + agent[6]:
                        continue
                    along, across = abs(cos * agent[2] + sin * agent[3]), abs(cos * agent[3] - sin * agent[2])
                    its_long, its_wide = 0.5 * agent[6], 0.5 * agent[7]
                    gap = max(
                        abs(dx * cos + dy * sin) - long - its_long * along - its_wide * across,
                        abs(dy * cos - dx * sin) - wide - its_long * across - its_wide * along,
                        abs(dx * agent[2] + dy * agent[3]) - its_long - long * along - wide * across,
                        abs(dy * agent[2] - dx * agent[3]) - its_wide - long * across - wide * along,
                    )
                    least = min(least, gap)
                out[b, n, k] = least
