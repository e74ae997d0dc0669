"""The filters and scores on which `benchmarks/nuplan_splits.py` ran nuplan-devkit, and what it gave."""

import hashlib
import random
from pathlib import Path

from tests.nuplan_files import CITY
from tests.nuplan_tagged_files import MAPPED, UNMAPPED, frame_token, log_name, write_tagged_log

GOLDEN = Path(__file__).with_name("nuplan_split_cases.json")
LOGS, OTHER_CITY = 4, "us-ma-boston"
MULTIPLIERS = ("collisions", "drivable", "direction", "making_progress")
WEIGHTS = {"progress": 5, "ttc": 5, "speed_limit": 4, "comfort": 2}


def write_logs(folder):
    """The last is in another city, and the first is too short to have scenarios."""
    return [
        write_tagged_log(folder, log, city=OTHER_CITY if log == LOGS - 1 else CITY, seconds=130 if log else 70)
        for log in range(LOGS)
    ]


def seeded_filters(count, types, tokens, logs, maps):
    """Each sets about half of the keys."""
    rng = random.Random(0)

    def some(names, least=1):
        return [name for place, name in enumerate(names) if rng.random() < 0.7 or place < least]

    def one_of(*values):
        return values[int(len(values) * rng.random())]

    for _ in range(count):
        keys = {
            "scenario_types": some(types),
            "scenario_tokens": some(tokens),
            "log_names": some(logs, 2),
            "map_names": some(maps),
            "num_scenarios_per_type": one_of(1, 3, 20, 100),
            "limit_total_scenarios": one_of(1, 7, 150, 2000, 0.01, 0.3, 0.99),
            "timestamp_threshold_s": one_of(0, 0.1, 0.5, 5, 15),
            "remove_invalid_goals": True,
        }
        yield {key: value for key, value in keys.items() if rng.random() < 0.5}


def filters():
    tokens = [frame_token(log, frame) for log in range(LOGS) for frame in range(0, 1400 if log == 0 else 2600, 7)]
    return list(seeded_filters(80, [*MAPPED, UNMAPPED], tokens, list(map(log_name, range(LOGS))), [CITY, OTHER_CITY]))


def digest(scenarios):
    """Of pairs of a token and its type, in any order."""
    return f"{len(scenarios)} {hashlib.sha256(repr(sorted(map(tuple, scenarios))).encode()).hexdigest()[:12]}"


def scored_scenarios():
    """Each has a type and CLS's sub-scores. The types are of very different sizes."""
    rng = random.Random(0)
    return [
        {
            "scenario_type": MAPPED[int(len(MAPPED) * rng.random() ** 3)],
            **{name: (0.0, 0.5, 1.0)[min(int(10 * rng.random()), 2)] for name in MULTIPLIERS},
            **{name: rng.random() for name in WEIGHTS},
        }
        for _ in range(60)
    ]


def entries_of(scenarios):
    """As a run's results hold them."""
    entries = []
    for number, one in enumerate(scenarios):
        total = sum(weight * one[name] for name, weight in WEIGHTS.items()) / sum(WEIGHTS.values())
        for name in MULTIPLIERS:
            total *= one[name]
        scores = {"cls": total, **{f"cls_{name}": one[name] for name in (*MULTIPLIERS, *WEIGHTS)}}
        entry = {"id": str(number), "status": "ok", "scores": scores, "human": {}}
        entries.append({**entry, "scenario_type": one["scenario_type"]})
    return entries
