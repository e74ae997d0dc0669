"""A language model behind an endpoint, as a driver of decisions and waypoints."""

import json
import threading

import numpy as np
import pytest

import driving
from driving.runs.rollouts import read_transcript
from tests.builders import mover, straight_road, straight_scene, two_lanes
from tests.semantic.stand_ins import said, write_tiny_language_model

KEY = "sk-not-to-be-seen"


def says(speed="keep", path="follow", **more):
    return said(json.dumps({"cause": "none", "speed": speed, "path": path, **more}))


@pytest.fixture
def bench(serve, tmp_path):
    """Gives the results, the first scene's last state, and the requests."""

    def run(respond, scenes=None, steps=30, **arguments):
        server, scenes = serve(respond), scenes or [straight_scene(speed=6.0, road_map=straight_road(10), steps=steps)]
        arguments = {"url": server.url, "input": "text", **arguments}
        results = driving.bench(
            scenes, "vlm", planner_args=arguments, out=tmp_path, overwrite=True, workers=1, progress=False
        )
        ok = results["scenes"][0]["status"] == "ok"
        ego = driving.load_rollout(tmp_path, scenes[0].id).ego[-1] if ok else None
        return results, ego, [request["messages"][-1]["content"] for _, request in server.requests]

    return run


def test_decisions_drive_within_the_limit_and_are_scored(bench):
    fast, ego, requests = bench(lambda _: says("accelerate"), steps=60)
    assert ego[3] == pytest.approx(9.7, abs=0.3) and len(requests) == 12 and "Speed 6.0 of 9.7" in requests[0]
    still, ego, _ = bench(lambda _: says("stop"), steps=60)
    assert ego[3] < 0.1 and still["summary"]["driving_score"] < 20 < fast["summary"]["driving_score"]
    assert still["answers"]["questions"] == {"cause": 100, "action": 50} and "Answer score 75.0" in still["notes"][0]


def test_a_path_changes_lane_and_waypoints_are_followed(bench):
    scenes = [straight_scene(speed=6.0, road_map=two_lanes(), steps=60)]
    assert bench(lambda _: says(path="left"), scenes)[1][[1, 3]] == pytest.approx([3.5, 6], abs=0.3)
    slower = says(waypoints=[[3, 0], [6, 0], [9, 0], [12, 0]])
    assert bench(lambda _: slower, scenes, answer="waypoints", hz=0.5)[1][[1, 3]] == pytest.approx([0, 3], abs=0.4)


def test_each_question_sees_its_parents_answers(bench):
    everything = says(objects=["cyclist left"], signs="stop sign", limit="at", motion="oncoming", brake="no")
    results, _, requests = bench(lambda _: everything, steps=11, hz=0.5, questions="objects,signs,motion")
    shown = [request.partition("You said ")[2].partition("\n")[0] for request in requests]
    assert shown[:3] == ["", "", '{"objects":["cyclist left"]}'] and len(json.loads(shown[3])) == 3
    assert results["answers"]["questions"]["signs"] == 0 and results["answers"]["texts"] == 4


def test_views_are_shown_once_when_asked_for_and_counted(bench):
    look = said('{"look": ["earlier", "zoom", "rear"]}')
    scenes = [straight_scene([mover(30)], steps=11)]
    results, _, requests = bench(lambda number: says() if number in (1, 3) else look, scenes, input="camera", views=2)
    pictures = [[part["image_url"]["url"] for part in request[:-1]] for request in requests]
    assert [*map(len, pictures)] == [1, 3] * 3 and pictures[3][1] == pictures[0][0] != pictures[2][0]
    assert (results["answers"]["views"], results["answers"]["unread"]) == (6, 1)


def test_a_batch_of_scenes_is_asked_at_once(bench):
    together = threading.Barrier(4, timeout=20)
    scenes = [straight_scene(id=str(n), steps=11) for n in range(4)]
    assert bench(lambda _: (together.wait(), says())[1], scenes)[0]["counts"]["ok"] == 4
    pedals = said("throttle 0, steer 0, brake 0")
    assert (
        bench(lambda _: (together.wait(), pedals)[1], scenes, input="camera", answer="controls")[0]["counts"]["ok"] == 4
    )


def test_an_unread_answer_costs_only_itself_and_no_file_holds_the_key(bench, tmp_path, monkeypatch):
    monkeypatch.setenv("DRIVING_API_KEY", KEY)
    bad = [
        said(""),
        said('{"speed": "ke', finish_reason="length"),
        said(f"your key is {KEY}"),
        said("\ud800" + "x" * 10**5),
    ]
    results, ego, _ = bench(lambda number: bad[number] if number < 4 else says("accelerate"), steps=80)
    assert (
        results["counts"]["ok"] == 1 and ego[3] > 9 and "4 of its 16 answers could not be read" in results["notes"][1]
    )
    texts = [one["said"][0][1] for one in read_transcript(tmp_path, "straight", "closed-loop")]
    assert texts[:3] == ["", "(the VLM's answer was cut short)", "your key is (hidden)"] and len(texts[3]) < 5000
    assert not any(KEY.encode() in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())


def test_a_model_that_never_answers_slows_down_and_then_fails_its_scene(bench):
    assert bench(lambda _: said("hm"), steps=60)[1][3] < 0.2
    results, _, requests = bench(lambda _: said("hm"), steps=100)
    assert "last 20 answers had no decisions" in results["scenes"][0]["reason"] and len(requests) == 20
    assert results["answers"]["unread"] == 20 and results["answers"]["score"] == 0


def test_a_local_model_that_was_never_tuned_can_only_give_whole_answers(tmp_path):
    arguments = {
        "model": write_tiny_language_model(tmp_path),
        "input": "text",
        "questions": "objects,brake",
        "views": 1,
    }
    planner, simulator = driving.load_planner("vlm", arguments), driving.VectorSimulator([straight_scene([mover(20)])])
    assert np.isfinite(planner.plan(simulator.observe()).poses).all()
    assert planner.last("straight").unread == 0 and len(planner.last("straight").answer) == 5


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"questions": "weather"}, "no 'weather'. Use all"),
        ({"views": 4}, "from 0 to 3"),
        ({"answer": "controls", "input": "text"}, "front camera alone"),
        ({"answer": "decisions", "hz": 0}, "hz must be"),
        ({"imput": "text"}, "Did you mean input"),
    ],
)
def test_a_wrong_argument_is_refused_before_a_model_is_loaded(arguments, message):
    with pytest.raises(driving.InputError, match=message):
        driving.load_planner("vlm", arguments)
