"""ObservationSpec's arrays: against a plain reference, and alike wherever they are given."""

import numpy as np
import pytest

import driving
import driving.envs
from driving import ObservationSpec
from driving.geometry.poses import to_local
from driving.scene.polyline_features import with_polylines
from driving.simulators.vector.polylines import sense_polylines
from tests.builders import STEPS, mover, straight_road, straight_scene

SPEC = ObservationSpec(history=15, agents=6, lanes=24, lane_points=5, radius=60)


def test_by_hand():
    signals = driving.Signals([1], np.full((1, STEPS), driving.SignalState.RED))
    scene = straight_scene([mover(90), mover(20, 3.5, vx=5)], road_map=straight_road(8.0), signals=signals)
    seen = with_polylines(driving.VectorSimulator([scene]).observe(), SPEC).features
    assert seen.agent_history_mask.sum(1).tolist() == [15, 0, 0, 0, 0, 0]
    assert np.allclose(seen.agent_history[0, :, 0], 20 + 0.5 * np.arange(-14, 1))
    assert np.allclose(seen.agent_history[0, -1, 1:6], [3.5, 1, 0, 5, 0])
    points = seen.lanes[seen.lanes_mask]
    ours = points[points[:, 7] > 0]
    assert np.hypot(*points[:, :2].T).max() <= 60 and ours[:, 0].max() > 52 and not seen.lanes[~seen.lanes_mask].any()
    assert np.allclose(ours[:, 1:6], [0, 1, 0, 3.5, 8], atol=1e-5)
    assert set(ours[ours[:, 0] > 50.1, 6]) == {driving.SignalState.RED} and not ours[ours[:, 0] < 49.9, 6].any()
    whole = seen.lanes[seen.lanes_mask.all(1)]
    assert (np.einsum("npk,npk->np", np.diff(whole[..., :2], axis=1), whole[:, 1:, 2:4]) > 0).all()


@pytest.mark.parametrize("traffic", ["replay", "idm"])
def test_a_simulator_and_its_forks_give_what_a_planner_gets(demo, traffic):
    scenes, rng = [*demo[:2], *driving.load_scenes("hazards", limit=2)], np.random.default_rng(0)
    simulator = driving.VectorSimulator(scenes, traffic=traffic)
    for step in range(40):
        if step % 13 == 0:
            arrays = sense_polylines(simulator, np.arange(4), SPEC)
            for row in range(4):
                seen = simulator.observe(row)
                given = with_polylines(seen, SPEC).features
                assert all(np.allclose(a[row], b, atol=1e-3) for a, b in zip(arrays, given[4:]))
                now = to_local(seen.agents.states[:, -1, :2], seen.ego)
                distances = np.hypot(*now.T)
                nearest = np.argsort(distances)[: min((distances <= 60).sum(), 6)]
                past = (
                    to_local(seen.agents.states[nearest, -15:, :2], seen.ego) * seen.agents.valid[nearest, -15:, None]
                )
                assert np.allclose(given.agent_history[: len(nearest), -past.shape[1] :, :2], past, atol=1e-3)
            simulator = simulator.fork()
        simulator.step(rng.normal(0, [1, 0.02], (4, 2)))
    assert arrays[1].any() and arrays[3].any()


def test_environments_datasets_and_planners_agree(demo, tmp_path):
    seen, quiet = [], {"workers": 1, "progress": False}

    class Planner:
        observation = SPEC

        def plan(self, observation):
            seen.append(observation.features)
            return driving.Control(0.0, 0.0)

    driving.bench(demo[:1], Planner(), out=tmp_path / "run", **quiet)
    env = driving.envs.DriveEnv(demo[:1], observation=SPEC)
    steps = [env.reset(seed=0)[0], *(env.step(np.zeros(2, np.float32))[0] for _ in range(5))]
    assert (
        steps[5] in env.observation_space
        and env.reset()[0]["agent_history"].tobytes() == steps[0]["agent_history"].tobytes()
    )
    driving.augment_scenes(demo[:1], tmp_path / "rows", observation=SPEC, mix={"logged": 1}, validation=0, **quiet)
    import pyarrow.parquet

    row = pyarrow.parquet.read_table(tmp_path / "rows/train").sort_by("step").to_pylist()[0]
    simulator = driving.VectorSimulator(demo[:1])
    for step in range(demo[0].start, row["step"]):
        simulator.place(demo[0].ego[None, step + 1])
    logged = with_polylines(simulator.observe(), SPEC).features
    for name in SPEC.shapes:
        assert all(np.allclose(steps[n][name], getattr(seen[n], name), atol=1e-3) for n in (0, 5))
        assert np.allclose(row[name], getattr(logged, name), atol=1e-3)


@pytest.mark.parametrize("values", [{"history": 0}, {"lanes": 2.5}, {"radius": float("nan")}, {"agents": True}])
def test_a_bad_spec_is_named(values):
    with pytest.raises(driving.InputError, match=next(iter(values))):
        ObservationSpec(**values)
