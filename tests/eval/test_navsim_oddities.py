"""What NAVSIM takes though it is unusual: gaps and NaN in a cache, and a private split without annotations."""

import lzma
import pickle
from pathlib import Path

import numpy as np
import pytest

import driving
from driving.cli.printing import print_results
from driving.eval.modes.tokens.scoring import prepare_any
from driving.logs.navsim import metric_cache
from driving.logs.navsim.records import STAND_INS
from driving.logs.pickles import read_pickle, unpickle
from driving.metrics.pdm.frame import STOPPED
from tests import navsim_files as files

STRAIGHT = np.outer(np.arange(1, 9) / 2, [files.SPEED, 0, 0])

pytestmark = pytest.mark.usefixtures("without_navsim_data")


@pytest.fixture
def edited(data):
    """Gives the scene of a real entry after `change` has edited that."""
    path = min((data / "pdm/metric_cache/v2").rglob("metric_cache.pkl"))
    content = lzma.decompress(path.read_bytes())

    def scene_after(change):
        cache = unpickle(content, "", STAND_INS, quick=True)
        change(cache)
        return metric_cache._scene(path, cache, "2.2")

    return scene_after


def scores_of(scene):
    total, parts = driving.Scorer([scene], "epdms").score([scene.id], scene.navsim.human_plan[None, None])
    return {"total": total.item(), **{key: value.item() for key, value in parts.items() if not np.isnan(value)}}


@pytest.mark.parametrize("gap", [0.6, 3.0, 50.0])
def test_a_history_with_a_gap_is_scored_over_its_whole_length(edited, gap):
    def with_gap(cache, acceleration=None):
        first = cache.past_human_trajectory.arguments[0][0]
        first._time_point.time_us -= round(gap * 1e6)
        if acceleration:
            first._dynamic_car_state._rear_axle_acceleration_2d._x = acceleration

    plain = scores_of(edited(lambda cache: None))
    assert scores_of(edited(with_gap)) == plain and plain["hc"] == 1
    assert scores_of(edited(lambda cache: with_gap(cache, -6.0)))["hc"] == 0, "the oldest state is read too"


def test_a_track_with_a_nan_velocity_is_not_stopped_as_in_navsim(edited):
    def with_velocity(value):
        def change(cache):
            for box in (box for box in cache.observation._unique_objects.values() if hasattr(box, "_velocity")):
                box._velocity._x = value
            cache.past_human_trajectory.arguments[0][0]._dynamic_car_state._rear_axle_velocity_2d._x = value

        return edited(change)

    scenes = with_velocity(np.nan), with_velocity(3.0), edited(lambda cache: None)
    unknown, moving, logged = ((prepare_any(scene).frame.flags & STOPPED).tolist() for scene in scenes)
    assert unknown == moving != logged and scores_of(scenes[0]) == scores_of(scenes[1])
    assert scores_of(scenes[0])["total"] > 0.5


def private_frames(name, digits):
    """Five frames, as NAVSIM's private loader groups them."""
    frames = [files.frame_at(k) for k in range(5)]
    for k, frame in enumerate(frames):
        del frame["anns"]
        frame.update(token=f"{name}{k}".rjust(digits, "0"), scene_token=name, frame_idx=k, lidar_path=None)
    return frames


class Watcher:
    def __init__(self):
        self.seen = {}

    def plan(self, observation):
        self.seen[observation.scene_id] = observation
        return STRAIGHT


@pytest.mark.parametrize("with_maps", [False, True])
def test_a_private_split_gives_a_submission_and_no_score(tmp_path, capsys, with_maps):
    first, second = private_frames("a", 16) + private_frames("b", 16), private_frames("c", 17)
    files.dump(tmp_path / "data/navsim_logs/private_test_hard/private_test_hard.pkl", first[::-1])
    files.dump(tmp_path / "data/private_test_hard_two_stage/openscene_meta_datas/c.pkl", second)
    real, synthetic = ([frame["token"] for frame in part if frame["frame_idx"] >= 3] for part in (first, second))
    split = files.write_split(tmp_path / "splits", real)
    with (tmp_path / "splits/scene_filter/small.yaml").open("a") as file:
        file.write(f"reactive_synthetic_initial_tokens: {synthetic}")
    if with_maps:
        files.write_map(tmp_path / "data/maps", spacing=2.0)
    watcher = Watcher()
    results = driving.bench("data", watcher, mode="one-shot", split=split, team={"team_name": "us"}, progress=False)
    assert results["summary"] == {} and results["counts"] == {"ok": 6, "failed": 0, "skipped": 0}
    submission = read_pickle(Path(results["folder"], "submission.pkl"), STAND_INS)
    (one,), (two,) = submission["first_stage_predictions"], submission["second_stage_predictions"]
    assert (sorted(one), sorted(two), submission["team_name"]) == (real, synthetic, "us")
    assert all(np.array_equal(plan.poses, STRAIGHT) for plan in (*one.values(), *two.values()))
    for seen in watcher.seen.values():
        poses = seen.to_ego_frame([frame.pose for frame in seen.frames])
        assert poses[:, 0] == pytest.approx([-12, -8, -4, 0]) and not any(frame.synthetic for frame in seen.frames)
        assert bool(len(seen.road_map.lanes)) == with_maps
    print_results(results)
    shown = capsys.readouterr().out
    assert "there is no score" in shown and "submission.pkl" in shown and ("No map" in shown) != with_maps


def test_a_log_without_annotations_among_others_counts_as_zero(tmp_path):
    log = files.write_dataset(tmp_path, count=14)
    alone = driving.bench(log, Watcher(), mode="one-shot", progress=False)["summary"]["pdms"]
    log.with_name("other.pkl").write_bytes(pickle.dumps(private_frames("a", 16)))
    results = driving.bench(log.parent, Watcher(), mode="one-shot", progress=False)
    assert results["counts"]["failed"] == 2 and results["summary"]["pdms"] == pytest.approx(alone / 3)
