"""A finished run's scenes and drives, read again from its folder and its sources."""

from __future__ import annotations

import difflib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from driving.eval.modes.pseudo.stages import Stages, real_frame
from driving.eval.modes.pseudo.traffic import FrameTraffic
from driving.eval.modes.tokens.traffic import ReactiveTraffic
from driving.geometry.poses import shifted
from driving.geometry.vehicle import states_from_poses
from driving.logs.navsim.rebuilding import map_name_of
from driving.logs.nuplan_map import load_city
from driving.logs.nuplan_map_files import find_map
from driving.metrics.pdm.frame import STATES, STEPS
from driving.metrics.pdm.motion import box_poses, driven_states
from driving.metrics.pdm.pdm_closed import DENSE_TIMES
from driving.metrics.pdm.prepare import agents_in_play, lay_out
from driving.runs.folder import read_results
from driving.runs.rollouts import DRIVEN_MODES, load_plan, load_plan_arrays, read_rollout
from driving.runs.statistics import Entry
from driving.scenarios.loader import Loader
from driving.scenarios.refs import SceneRef
from driving.scene.actions import Plan
from driving.scene.identity import expected_hash
from driving.scene.moments import STRIDE
from driving.scene.navsim_token import UNLABELLED
from driving.scene.rollout import Rollout
from driving.scene.scene import Scene, nearest_agents_only, replayed_tracks
from driving.scene.tracks import Signals, Tracks
from driving.support.arrays import Array
from driving.support.errors import InputError
from driving.support.files import PathLike

Config = Mapping[str, Any]


def load_rollout(run: PathLike, scene_id: str) -> Rollout:
    """The drive that a run of `bench` scored in one scene, with the planner's answers as its `plans`.

    Where the planner answered once, as in one shot, `plans[0]` is that plan, and the drive is the 4 s for which the
    scorer followed it. Of pseudo-simulation it is the first stage. The scene is read again from its source.
    """
    path = Path(run).expanduser()
    folder, results = path.parent if path.is_file() else path, read_results(path)
    entry = entry_named(results["scenes"], scene_id, folder)
    if entry["status"] != "ok":
        how = "failed" if entry["status"] == "failed" else "was skipped"
        raise InputError(f"the run {folder} has no drive of {scene_id}, since it {how}: {entry.get('reason')}")
    return stored_rollout(folder, results["config"], stored_scene(results["config"], entry, Loader()))


def entry_named(entries: Sequence[Entry], scene_id: str, folder: Path) -> Entry:
    if not isinstance(scene_id, str):
        raise InputError(f"a scene's id is text, not {scene_id!r}. The run's scenes.csv lists the ids.")
    # A repeated id is skipped, and listed after the scene that ran.
    for entry in entries:
        if entry["id"] == scene_id:
            return entry
    ids = [entry["id"] for entry in entries]
    close = [name for name in ids if scene_id.lower() in name.lower()] or difflib.get_close_matches(scene_id, ids, 1)
    hint = f"Did you mean {close[0]!r}? " if close else ""
    raise InputError(f"the run {folder} has no scene {scene_id!r}. {hint}Its scenes.csv lists the ids.")


def stored_scene(config: Config, entry: Entry, loader: Loader) -> Scene:
    """As the planner had it. Raises InputError if its source is gone or has changed."""
    scene = loader.load(SceneRef(**entry["source"], expected_hash=expected_hash(entry)))
    return scene if config.get("max_agents") is None else nearest_agents_only(scene, config["max_agents"])


def is_two_stage(config: Config, scene: Scene) -> bool:
    """Each of NAVSIM's tokens is one frame, also in pseudo-simulation."""
    return config["mode"] == "pseudo" and scene.token is None


def stored_rollout(folder: Path, config: Config, scene: Scene) -> Rollout:
    if config["mode"] in DRIVEN_MODES:
        return read_rollout(folder, scene)
    plan = load_plan(folder, scene.id)
    if plan is None:
        raise InputError(f"the run {folder} has lost the plan of {scene.id}. Restore its rollouts, or run it again.")
    scene = real_frame(scene) if is_two_stage(config, scene) else scene
    ego = driven_states(lay_out(scene, agents_in_play(scene)).frame, plan.poses[None], plan.times)[0]
    ego[0] = scene.ego[scene.start]
    heights = scene.route.z[scene.route.index_at(scene.route.progress(ego))]
    agents = _agents_around(config, scene, scene.vehicle.centres(ego))
    signals = Signals(scene.signals.lane, scene.signals.during(scene.start, STATES))
    return Rollout(ego, heights, agents, signals, plans=(plan, *[None] * (STEPS - 1)))


def _agents_around(config: Config, scene: Scene, boxes: Array) -> Tracks:
    """The scene's tracks as the scorer moved them around the world poses (STATES, 3) of the ego's box."""
    logged, token = replayed_tracks(scene, STATES), scene.token
    if config["traffic"] == "replay" or (token is not None and token.origin == UNLABELLED):
        return logged
    if token is not None:
        maps = Path(config["maps"]) if config.get("maps") else None
        city = load_city(find_map(map_name_of(token.map_name), Path(token.map_root, "map.gpkg"), maps))
        moved, (states, valid) = np.arange(len(logged)), ReactiveTraffic(scene, city).react(boxes)
    else:
        numbered = replace(scene.tracks, ids=np.arange(len(logged)).astype(str))
        traffic = FrameTraffic(replace(scene, tracks=numbered), config["traffic"])
        moved, (states, valid) = traffic.tracks.ids.astype(int), traffic(boxes)
    all_states, all_valid = logged.states.copy(), logged.valid.copy()
    all_states[moved], all_valid[moved] = states[:, :STATES], valid[:, :STATES]
    # A driven vehicle may outlast its log, and then keeps its last height.
    last_logged = np.maximum.accumulate(logged.valid * np.arange(STATES), axis=1)
    return replace(logged, states=all_states, valid=all_valid, z=np.take_along_axis(logged.z, last_logged, 1))


class TwoStageDrive(NamedTuple):
    """Pseudo-simulation's side with the lower score: its first stage, and then its second from one start state."""

    side: int  # 0 begins at the scene's start, and 1 half a second earlier
    frames: tuple[Scene, Scene]  # in which the planner was asked; the first spans both stages
    rollout: Rollout  # each stage has agents of its own, and the second begins at step STEPS
    end: Array  # (2,) the world point where the first plan ends
    starts: Array  # (n, 2) the start states' world points
    weights: Array  # (n,)

    @property
    def first_step(self) -> int:
        """Counted from the scene's start."""
        return -self.side * STRIDE

    def frame_at(self, step: int) -> Scene:
        return self.frames[step - self.first_step >= STEPS]


def two_stage_drive(folder: Path, scene: Scene, traffic: str) -> TwoStageDrive:
    """The second stage is from the start state that weighs most."""
    stages, plans = Stages(scene, traffic), load_plan_arrays(folder, scene.id)["plans"]
    group = stages.judge(plans)
    worse = int(np.argmin(group.stage_one[:, -1] * group.stage_two[:, -1]))
    side, weights, plans = stages.sides[worse], group.weights[worse], plans[worse]
    heaviest = 1 + int(np.lexsort((group.frames[worse, 1:, -1], -weights))[0])  # of equals, the one that went worst
    drives, casts = [], []
    answers: list[Plan | None] = [None] * (2 * STEPS)
    for frame, first, count in ((0, 0, STEPS), (heaviest, STEPS, STATES)):
        boxes = box_poses(side.frames[frame].prepared.frame, plans[frame], DENSE_TIMES)
        tracks = side.traffic[frame].tracks
        states, valid = np.zeros((len(tracks), STEPS + STATES, 5)), np.zeros((len(tracks), STEPS + STATES), bool)
        states[:, first : first + count], valid[:, first : first + count] = (
            part[:, :count] for part in side.traffic[frame](boxes)
        )
        drives.append(states_from_poses(shifted(boxes, -scene.vehicle.centre_offset), scene.vehicle)[:count])
        casts.append((states, tracks.size, tracks.kind, valid, tracks.ids))
        answers[first] = Plan(plans[frame], DENSE_TIMES)
    real, ego = replace(side.scenes[0], steps=2 * STEPS), np.concatenate(drives)
    states, size, kind, valid, ids = map(np.concatenate, zip(*casts))
    signals = Signals(real.signals.lane, real.signals.during(real.start, len(ego)))
    # The stages keep only agents on the ego's level, so heights play no part.
    agents = Tracks(states, size, kind, valid, ids=ids)
    rollout = Rollout(ego, np.zeros(len(ego)), agents, signals, plans=tuple(answers))
    return TwoStageDrive(
        worse, (real, side.scenes[heaviest]), rollout, side.ends(plans[0]), side.poses[1:, :2], weights
    )
