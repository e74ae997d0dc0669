"""Compare us with nuplan-devkit's own simulation, on the synthetic log and map of our tests.

    python benchmarks/nuplan_stack.py FOLDER [--driving COMMAND] [--jitter MICROSECONDS] [--planners NAME...]

Run it from the repository's root, in an environment where nuplan-devkit 1.2.2 and `driving` are importable. The
devkit's `run_simulation.py` drives two of its planners among replayed and reactive traffic. COMMAND then drives the
same planners through --planner-python. The devkit's runs are kept in FOLDER, and not made again. The NAME
`pdm_closed_planner` compares tuplan_garage's planner, which must be importable then, with our own `pdm-closed`.
"""

from __future__ import annotations

import argparse
import itertools
import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import nuplan
import pandas
from nuplan.planning.simulation.callback.multi_callback import MultiCallback
from nuplan_cls import PARTS
from omegaconf import OmegaConf

import driving

SCRIPTS = Path(nuplan.__path__[0], "planning", "script")
CHALLENGES = {"replay": "closed_loop_nonreactive_agents", "nuplan-idm": "closed_loop_reactive_agents"}
PLANNERS, PDM_CLOSED = ("simple_planner", "idm_planner"), "pdm_closed_planner"
PDM_CONFIGS = [f"pkg://nuplan.planning.script.{name}" for name in ("config.common", "experiments")]
PDM_CONFIGS.append("pkg://tuplan_garage.planning.script.config.simulation")


class Trace(MultiCallback):
    """Keeps where the devkit had the ego and each object, at each step."""

    def __init__(self, folder: str) -> None:
        super().__init__([])
        self._folder = Path(folder)

    def on_simulation_end(self, setup, planner, history) -> None:
        ego = [sample.ego_state.rear_axle.array.tolist() for sample in history.data]
        objects = [
            {its.track_token: its.center.array.tolist() for its in sample.observation.tracked_objects}
            for sample in history.data
        ]
        (self._folder / f"{setup.scenario.token}.json").write_text(json.dumps([ego, objects]))


def write_inputs(root: Path, jitter: int) -> None:
    sys.path.insert(0, ".")
    from tests.nuplan_files import index_for_devkit
    from tests.nuplan_town import FILTER, write_town

    write_town(root, jitter)
    index_for_devkit(root / "maps")
    (root / "config" / "scenario_filter").mkdir(parents=True)
    OmegaConf.save(FILTER, root / "config" / "scenario_filter" / "town.yaml")


def official(root: Path, out: Path, traffic: str, planner: str) -> pandas.DataFrame:
    """The aggregator's table: a row for each scenario and each type, and the final score."""
    if not list(out.glob("aggregator_metric/*.parquet")):
        overrides = [
            *(f"+simulation={CHALLENGES[traffic]}", f"planner={planner}", "scenario_filter=town", "worker=sequential"),
            *("scenario_builder=nuplan", f"scenario_builder.data_root={root / 'logs'}", f"output_dir={out}"),
            *("callback=[]", "+callback.trace._target_=nuplan_stack.Trace", f"+callback.trace.folder={out}"),
            *("main_callback=[metric_file_callback,metric_aggregator_callback]", "exit_on_failure=true"),
        ]
        overrides += [f"hydra.searchpath=[{','.join(PDM_CONFIGS)}]"] * (planner == PDM_CLOSED)
        command = [sys.executable, SCRIPTS / "run_simulation.py", "--config-dir", root / "config", *overrides]
        subprocess.run(command, check=True, stdout=sys.stderr)
    return pandas.read_parquet(next(out.glob("aggregator_metric/*.parquet"))).set_index("scenario")


def position_gaps(theirs: Path, ours: Path, token: str) -> tuple[float, float, int]:
    """The most metres between the two egos, and between two objects. Then the vehicles at the start."""
    (ego, objects), rollout = json.loads((theirs / f"{token}.json").read_text()), driving.load_rollout(ours, token)
    agents, gap = rollout.agents, 0.0
    for step, places in enumerate(objects):
        present = np.flatnonzero(agents.valid[:, step])
        same = set(agents.ids[present]) == set(places)
        gap = (
            max(gap, *(np.hypot(*(agents.states[i, step, :2] - places[agents.ids[i]])) for i in present))
            if same
            else np.inf
        )
    vehicles = int((agents.valid[:, 0] & (agents.kind == driving.AgentKind.VEHICLE)).sum())
    return float(np.hypot(*(rollout.ego[:, :2] - ego).T).max()), float(gap), vehicles


def ends(theirs: Path, token: str) -> list[float]:
    """Where the devkit's ego ended, and the sum of its objects' last places."""
    ego, objects = json.loads((theirs / f"{token}.json").read_text())
    return [*ego[-1], *np.sum(list(objects[-1].values()), axis=0)]


def compare(table: pandas.DataFrame, theirs: Path, ours: Path) -> dict:
    results, rows = json.loads((ours / "results.json").read_text()), table[table.num_scenarios.isna()]
    scenes = {scene["id"]: scene["scores"] for scene in results["scenes"]}
    assert set(scenes) == set(rows.index), "other scenarios were selected"
    columns = {"cls": "score", **{f"cls_{part}": name for part, name in PARTS.items()}}
    gaps = [abs(scenes[token][key] - rows.loc[token, name]) for token in scenes for key, name in columns.items()]
    ego, objects, vehicles = np.transpose([position_gaps(theirs, ours, token) for token in scenes])
    return {
        "scenarios": len(scenes),
        "final_score": table.loc["final_score", "score"],
        "largest_difference": max(*gaps, abs(results["summary"]["cls"] - table.loc["final_score", "score"])),
        "below_one": {part: int((rows[name] < 1).sum()) for part, name in PARTS.items()},
        "ego_metres": ego.max(),
        "object_metres": objects.max(),
        "vehicles": [int(vehicles.min()), int(vehicles.max())],
        # What tests/nuplan_town_scores.json keeps.
        "scores": {token: rows.loc[token, list(columns.values())].tolist() + ends(theirs, token) for token in scenes},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--driving", default="driving")
    parser.add_argument("--jitter", type=int, default=0, help="how far a frame may be off its 20 Hz, as in real logs")
    parser.add_argument("--planners", nargs="+", default=PLANNERS)
    args = parser.parse_args()
    root, found = args.folder.absolute(), {}
    paths = os.pathsep.join([str(Path(__file__).absolute().parent), os.environ.get("PYTHONPATH", "")])
    os.environ.update(NUPLAN_DATA_ROOT=str(root), NUPLAN_EXP_ROOT=str(root), NUPLAN_MAPS_ROOT=str(root / "maps"))
    os.environ.update(PYTHONPATH=paths, OMP_NUM_THREADS="1")
    if not (root / "config").exists():
        write_inputs(root, args.jitter)
    for planner, traffic in itertools.product(args.planners, CHALLENGES):
        name = f"{planner}-{traffic}"
        theirs, ours = root / "theirs" / CHALLENGES[traffic] / planner, root / "ours" / name
        table = official(root, theirs, traffic, planner)
        flags = [
            f"--split={root / 'config' / 'scenario_filter' / 'town.yaml'}",
            f"--traffic={traffic}",
            f"--out={ours}",
        ]
        if planner == PDM_CLOSED:
            flags += ["--planner=pdm-closed", "--planner-arg=version=nuplan"]
        else:
            config = SCRIPTS / "config" / "simulation" / "planner" / f"{planner}.yaml"
            flags += [f"--planner={config}", f"--planner-python={sys.executable}"]
        shutil.rmtree(ours, ignore_errors=True)
        command = [*shlex.split(args.driving), "bench", root / "logs", *flags, "--workers=1"]
        subprocess.run(command, check=True, stdout=sys.stderr)
        found[name] = compare(table, theirs, ours)
        print(name, {key: value for key, value in found[name].items() if key != "scores"}, flush=True)
    print(json.dumps(found))


if __name__ == "__main__":
    main()
