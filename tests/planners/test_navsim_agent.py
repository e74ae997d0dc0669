"""Against stand-ins that are called as NAVSIM's classes are. benchmarks/navsim_stack.py uses the real ones."""

import sys
from collections import namedtuple
from types import SimpleNamespace

import numpy as np
import pytest

import driving
from driving import InputError
from driving.geometry.poses import to_local
from tests import navsim_files as files
from tests.builders import straight_scene


@pytest.fixture(autouse=True)
def navsim(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("OPENSCENE_DATA_ROOT", raising=False)
    types = SimpleNamespace(
        AgentInput=namedtuple("AgentInput", "ego_statuses cameras lidars"),
        EgoStatus=namedtuple("EgoStatus", "ego_pose ego_velocity ego_acceleration driving_command"),
        StateSE2=lambda *pose: pose,
        Cameras=SimpleNamespace(from_camera_dict=lambda _, all, names: [all[n.upper()]["data_path"] for n in names]),
        Lidar=SimpleNamespace(from_paths=lambda *_: None),
    )
    geometry = SimpleNamespace(convert_absolute_to_relative_se2_array=lambda origin, poses: to_local(poses, origin))
    monkeypatch.setitem(sys.modules, "navsim.common.dataclasses", types)
    monkeypatch.setitem(
        sys.modules, "navsim.planning.simulation.planner.pdm_planner.utils.pdm_geometry_utils", geometry
    )


class Agent:
    def __init__(self, sensors=()):
        self.sensors = list(sensors)

    def __call__(self):
        raise AssertionError("a torch module is callable, but is no factory")

    def initialize(self):
        self.inputs = []

    def get_sensor_config(self):
        return SimpleNamespace(get_sensors_at_iteration=lambda frame: self.sensors * (frame >= 2))

    def compute_trajectory(self, agent_input):
        self.inputs.append(agent_input)
        poses = np.outer(np.arange(1, 41) / 10, [agent_input.ego_statuses[-1].ego_velocity[0], 0, 0])
        return SimpleNamespace(poses=poses, trajectory_sampling=SimpleNamespace(interval_length=0.1))


def test_an_agent_gets_the_logged_frames_and_the_sensors_that_it_asks_for(tmp_path):
    agent, log = Agent(["cam_f0"]), files.write_dataset(tmp_path, count=14)
    results = driving.bench(log, agent, mode="one-shot", progress=False)
    assert results["summary"] == pytest.approx({key: results["human"][key] for key in ("pdms", "epdms")})
    ((statuses, cameras, _),) = agent.inputs
    assert [status.ego_pose[0] for status in statuses] == pytest.approx([-12, -8, -4, 0])
    assert statuses[0].ego_pose.dtype == np.float32 and statuses[0].driving_command.tolist() == [0, 1, 0, 0]
    assert [[path[-5:] for path in frame] for frame in cameras] == [[], [], ["2.jpg"], ["3.jpg"]]


def test_without_a_log_its_input_is_derived_and_it_gets_no_sensors(data):
    agent = Agent()
    assert driving.bench([straight_scene(steps=12)], agent, progress=False)["summary"]["cls"] == 1
    assert [status.ego_pose[0] for status in agent.inputs[-1].ego_statuses] == pytest.approx([-15, -10, -5, 0], abs=0.1)
    cache = data / "pdm" / "metric_cache" / "v1"
    assert "derived, not logged" in " ".join(driving.bench(cache, Agent(), mode="one-shot", progress=False)["notes"])
    with pytest.raises(InputError, match=r"asks for cam_f0.*--openscene DIR"):
        driving.bench(cache, Agent(["cam_f0"]), mode="one-shot", progress=False)
