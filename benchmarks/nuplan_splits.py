"""Select, cut and aggregate scenarios beside the real nuplan-devkit, which must be importable.

    python benchmarks/nuplan_splits.py LOGS [FILTER...] [--write]

LOGS is a folder of real `.db` files, and each FILTER a published scenario filter. Those run beside seeded filters, on
our tests' synthetic logs and on the real ones. The devkit takes nothing from a log with fewer than five of its 20 s
scenes, so copies of the real logs get four empty ones more, and are moved onto our tests' map. `--write` stores the
devkit's values on the synthetic logs for the tests. Run this from the repository's root.
"""

from __future__ import annotations

import argparse
import json
import logging
import shutil
import sqlite3
import sys
import tempfile
from collections import Counter, defaultdict
from contextlib import closing
from pathlib import Path

import numpy as np
import nuplan
import pandas
from hydra.utils import instantiate
from nuplan.planning.metrics.aggregator.weighted_average_metric_aggregator import WeightedAverageMetricAggregator
from nuplan.planning.metrics.metric_dataframe import MetricStatisticsDataFrame
from nuplan.planning.scenario_builder.nuplan_db.nuplan_scenario_builder import NuPlanScenarioBuilder
from nuplan.planning.simulation.controller.log_playback import LogPlaybackController
from nuplan.planning.simulation.observation.tracks_observation import TracksObservation
from nuplan.planning.simulation.simulation import Simulation
from nuplan.planning.simulation.simulation_setup import SimulationSetup
from nuplan.planning.simulation.simulation_time_controller.step_simulation_time_controller import (
    StepSimulationTimeController,
)
from nuplan.planning.utils.multithreading.worker_sequential import Sequential
from nuplan_cls import PARTS
from nuplan_files import KINDS
from omegaconf import OmegaConf

from driving import AgentKind, InputError
from driving.geometry.poses import to_world
from driving.logs.nuplan_cuts import MAPPED_TYPES
from driving.logs.nuplan_scenario import read_scenario
from driving.logs.nuplan_selection import select_scenarios
from driving.runs.statistics import summarise
from driving.scenarios.splits import read_scenario_filter

sys.path.insert(0, ".")
from tests import nuplan_split_cases as cases
from tests.nuplan_files import MAP_INDEX, ORIGIN, change, index_for_devkit, write_map
from tests.nuplan_tagged_files import write_filter

CONFIG = Path(nuplan.__file__).parent / "planning/script/config"
counts: Counter[str] = Counter()
differences: dict[str, list[float]] = defaultdict(list)


def note(name, ours, theirs):
    differences[name].append(float(np.abs(np.asarray(ours, float) - np.asarray(theirs, float)).max()))


def require(name, ours, theirs):
    counts[f"{name}_compared"] += 1
    counts[f"{name}_unlike"] += ours != theirs


def write_maps(root: Path) -> Path:
    write_map(root)
    index_for_devkit(root)
    return root


def lengthened(log: Path, folder: Path) -> Path:
    folder.mkdir(exist_ok=True)
    copy = Path(shutil.copyfile(log, folder / log.name))
    with closing(sqlite3.connect(copy)) as database:
        shift = to_world([430, 0], ORIGIN) - database.execute("SELECT avg(x), avg(y) FROM ego_pose").fetchone()
    scene = "INSERT INTO scene (token, log_token, name) VALUES (?, x'00', ?)"
    change(
        copy,
        # The devkit cannot read a log's first and last frame, which no scenario reaches otherwise.
        "UPDATE lidar_pc SET next_token = ifnull(next_token, token), prev_token = ifnull(prev_token, token)",
        *((scene, (name.encode(), name)) for name in ("a", "b", "y", "z")),
        *((f"UPDATE {table} SET x = x + ?, y = y + ?", shift.tolist()) for table in ("ego_pose", "lidar_box")),
    )
    return copy


def select(logs: list[Path], maps: Path, path: Path, name: str) -> list:
    """The devkit's scenarios, after comparing them with ours."""
    mapping = instantiate(
        OmegaConf.load(CONFIG / "common/scenario_builder/scenario_mapping/nuplan_scenario_mapping.yaml")
    )
    require("mapped_types", set(mapping.mapping), MAPPED_TYPES)
    builder = NuPlanScenarioBuilder("", str(maps), "", list(map(str, logs)), MAP_INDEX, scenario_mapping=mapping)
    usual = OmegaConf.load(CONFIG / "common/scenario_filter/all_scenarios.yaml")
    theirs = builder.get_scenarios(instantiate(OmegaConf.merge(usual, OmegaConf.load(path))), Sequential())
    ours = select_scenarios(logs, read_scenario_filter(path)).scenarios
    require(
        name,
        [(one.token, one.type, one.log.stem) for one in ours],
        sorted((one.token, one.scenario_type, one.log_name) for one in theirs),  # a filter may shuffle them
    )
    counts[f"{name}_with_scenarios"] += bool(theirs)
    return theirs


def compare_cut(scenario, folder: Path, maps: Path, name: str) -> dict:
    """Against all that the devkit's simulation sees while it plays the log back."""
    parts = StepSimulationTimeController(scenario), TracksObservation(scenario), LogPlaybackController(scenario)
    simulation = Simulation(SimulationSetup(*parts, scenario))
    simulation.initialize()
    past = list(zip(simulation.history_buffer.ego_states, simulation.history_buffer.observations))[:-1]
    while simulation.is_simulation_running():
        simulation.propagate(None)
    frames = past + [(sample.ego_state, sample.observation) for sample in simulation.history.data]
    scene = read_scenario(folder / f"{scenario.log_name}.db", scenario.token, scenario.scenario_type, maps)
    times, tracks = [ego.time_us for ego, _ in frames], scene.tracks
    ours = scene.nuplan.time_us[: scene.start + scene.steps + 1].tolist()
    require(f"{name}_cuts", (scene.start, ours), (len(past), times))
    states, goal = [], scenario.get_mission_goal()
    for step, (ego, seen) in enumerate(frames):
        motion = ego.dynamic_car_state
        states.append([*ego.rear_axle, *motion.rear_axle_velocity_2d.array, *motion.rear_axle_acceleration_2d.array])
        boxes = {box.track_token: box for box in seen.tracked_objects}
        present = np.flatnonzero(tracks.valid[:, step])
        kinds = {
            key: KINDS.get(box.tracked_object_type.name, box.tracked_object_type.name) for key, box in boxes.items()
        }
        require("boxes", {tracks.ids[track]: AgentKind(tracks.kind[track]).name for track in present}, kinds)
        for track in present:
            box = boxes[tracks.ids[track]]
            note("box_states", tracks.states[track, step], [*box.center, *box.velocity.array])
            note(f"{name}_box_size_m", tracks.size[track, :2], [box.box.length, box.box.width])
    note("ego_states", scene.ego[: len(states), :7], states)
    require("goals", scene.route.mission_goal is None, goal is None)
    if goal is not None:
        note("goal_poses", scene.route.mission_goal, [*goal])
    return {
        "log": scenario.log_name,
        "token": scenario.token,
        "type": scenario.scenario_type,
        "history": len(past),
        "states": len(simulation.history),
        "time_us": [times[0], times[len(past)], times[-1]],
        "ego": [float(value) for value in states[len(past)]],
    }


def compare_aggregates(folder: Path) -> dict:
    scenarios = cases.scored_scenarios()
    name = "closed_loop_reactive_agents_weighted_average"
    config = OmegaConf.load(CONFIG / f"simulation/metric_aggregator/{name}.yaml")[name]
    aggregator = WeightedAverageMetricAggregator(
        name, dict(config.metric_weights), name, folder, list(config.multiple_metrics)
    )
    table = pandas.DataFrame(scenarios).assign(log_name="log", planner_name="planner")
    table["scenario_name"] = table.index.astype(str)
    aggregator(
        {
            metric: MetricStatisticsDataFrame(metric, table.assign(metric_score=table[part]))
            for part, metric in PARTS.items()
        }
    )
    rows = aggregator.aggregated_metric_dataframe.dropna(subset=["num_scenarios"]).set_index("scenario")
    ours = summarise(cases.entries_of(scenarios), ["cls"])
    final = {"scenes": len(scenarios), **ours["summary"], "sub_scores": ours["sub_scores"]}
    require("aggregate_rows", {*ours["scenario_types"], "final_score"}, set(rows.index))
    for key, row in {**ours["scenario_types"], "final_score": final}.items():
        note("aggregates", [row["scenes"], row["cls"]], rows.loc[key, ["num_scenarios", "score"]])
        sums = 1 if key == "final_score" else row["scenes"]  # the devkit's types have sums of their sub-scores
        note(
            "aggregates",
            [sums * row["sub_scores"][f"cls_{part}"] for part in PARTS],
            rows.loc[key, [*PARTS.values()]],
        )
    return {key: [int(row.num_scenarios), row.score] for key, row in rows.iterrows()}


def real_filters(logs: list[Path]) -> list[dict]:
    columns = defaultdict(set)
    for log in logs:
        with closing(sqlite3.connect(log)) as database:
            for query in ("type FROM scenario_tag", "lower(hex(token)) FROM lidar_pc", "map_version FROM log"):
                columns[query].update(row[0] for row in database.execute(f"SELECT {query}"))
    types, tokens, maps = map(sorted, columns.values())
    return list(cases.seeded_filters(80, types, tokens[::5], [log.stem for log in logs], maps))


def on_any_logs(published: Path, path: Path) -> Path | None:
    """Without the logs and tokens that it lists, which are not at hand. None if we refuse it."""
    content = OmegaConf.to_container(OmegaConf.load(published))
    write_filter(path, **{**content, "log_names": None, "scenario_tokens": None})
    try:
        read_scenario_filter(published)
    except InputError as error:
        print(error)
        counts["published_refused"] += 1
        return None
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("logs", type=Path)
    parser.add_argument("filters", type=Path, nargs="*")
    parser.add_argument("--write", action="store_true")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        maps, path, golden = write_maps(root / "maps"), root / "filter.yaml", {}
        originals = sorted(arguments.logs.rglob("*.db"))
        select(originals, maps, write_filter(path), "real_as_they_are")
        logs = {
            "synthetic": cases.write_logs(root / "synthetic"),
            "real": [lengthened(log, root / "real") for log in originals],
        }
        for kind, filters in (("synthetic", cases.filters()), ("real", real_filters(logs["real"]))):
            found = [select(logs[kind], maps, write_filter(path, **keys), kind) for keys in filters]
            for published in arguments.filters:
                if on_any_logs(published, path):
                    select(logs[kind], maps, path, f"published_on_{kind}")
            some = select(logs[kind], maps, write_filter(path, num_scenarios_per_type=2), kind)
            # The devkit cannot simulate from a log's very first frame.
            some = [one for one in some if list(one.get_past_timestamps(0, 0.1))]
            golden[kind] = {
                "selected": [cases.digest([(one.token, one.scenario_type) for one in its]) for its in found],
                "cuts": [compare_cut(scenario, root / kind, maps, kind) for scenario in some],
            }
        golden = {**golden["synthetic"], "aggregates": compare_aggregates(root)}
    if arguments.write:
        lines = {key: json.dumps(value).replace("}, {", "},\n  {") for key, value in golden.items()}
        cases.GOLDEN.write_text("{\n" + ",\n".join(f' "{key}": {text}' for key, text in lines.items()) + "\n}\n")
    largest = {name: {"largest": max(all_), "median": np.median(all_)} for name, all_ in differences.items()}
    print(json.dumps({**counts, **largest}))


if __name__ == "__main__":
    main()
