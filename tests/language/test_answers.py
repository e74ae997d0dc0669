"""Reading answers, their scores, and the way between decisions and waypoints."""

import json
import time

import numpy as np
import pytest

from driving import read_answer
from driving.language.answers import CHOICES
from driving.language.decisions import decisions_of, poses_through
from driving.language.questions import QUESTIONS, answer_scores, macro_f1, waves

STRAIGHT = np.column_stack([5.0 * np.arange(16), np.zeros(16)])
STOP = {"speed": "stop", "path": "follow"}


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        (json.dumps(STOP), STOP),
        ('A car.\n```json\n{"Speed": " STOP", "path": "nudge_left"}\n```', {**STOP, "path": "nudge left"}),
        ([{"role": "assistant", "content": [{"type": "text", "text": json.dumps(STOP)}]}], STOP),
        ('<think>{"speed": "keep"}</think>{"brake": true, "look": "rear"}', {"brake": "yes", "look": ["rear"]}),
        ('{"speed": "fast", "path": "follow", "other": 1}', {"path": "follow"}),
        ('{"waypoints": [[1, 0], [2.5, -1]]}', {"waypoints": [[1, 0], [2.5, -1]]}),
        *((f'{{"waypoints": {bad}}}', {}) for bad in ("[]", "[[NaN, 0]]", "[[1e999, 0]]", "[[true, 0]]", "[[1]]", "3")),
        ('{"look": ["left", "right", "rear", "zoom"]}', {}),
        ('{"speed": "keep"} No, {"speed": "st', {}),
        ('<think>{"speed": "keep"}', {}),
        ("{'speed': __import__('os').abort()}", {}),
        *((nothing, {}) for nothing in ("", None, [], [{"role": "assistant"}], 7)),
    ],
)
def test_an_answer_is_read_as_data(text, answer):
    assert read_answer(text) == answer


def test_any_text_gives_only_valid_fields_and_quickly():
    rng = np.random.default_rng(0)
    keys, values = [*CHOICES, "waypoints", "look"], ['"stop"', '"none"', "9" * 5000, "[[1,2]]", "[" * 3000, "null", "٣"]
    texts = ["{" + ",".join(f'"{rng.choice(keys)}":{rng.choice(values)}' for _ in "ab") + "}" for _ in range(500)]
    began = time.process_time()
    answers = [*map(read_answer, [*texts, "{" * 19_000, "x" * 10**7 + json.dumps(STOP)])]
    assert time.process_time() - began < 5 and 20 < sum(map(bool, answers)) < 400 and not answers[-1]
    assert all(value in CHOICES.get(key, [[[1, 2]]]) for one in answers for key, value in one.items())


@pytest.mark.parametrize(("change", "speed"), [(2, "accelerate"), (0.3, "keep"), (-1.5, "decelerate"), (-4, "stop")])
@pytest.mark.parametrize(("left", "path"), [(0.2, "follow"), (-1.0, "nudge right"), (3.5, "left")])
def test_waypoints_come_to_decisions(change, speed, left, path):
    times = np.minimum(np.arange(1.0, 5.0), 10 / max(-change, 1))
    waypoints = np.column_stack([10 * times + change * times**2 / 2, np.zeros(4)])
    assert decisions_of(waypoints, 10.0, STRAIGHT - [0, left]) == {"speed": speed, "path": path}


def test_standing_and_reversing_are_stops():
    assert decisions_of([[0, 0]] * 4, 0.0, STRAIGHT) == decisions_of([[-3, 0], [-6, 0]], 0.0, STRAIGHT) == STOP


def test_a_plan_passes_through_its_waypoints_and_never_overshoots_a_stop():
    rng = np.random.default_rng(0)
    for _ in range(200):
        x = np.cumsum(rng.uniform(0, 12, 4) * (rng.random(4) < 0.7))
        poses = poses_through(np.column_stack([x, np.zeros(4)]), rng.uniform(0, 15))
        assert np.allclose(poses[1::2, 0], x) and np.diff(poses[:, 0]).min() > -1e-9 and not poses[:, 1:].any()
    angles = 0.2 * np.arange(1, 5)
    circle = poses_through(40 * np.column_stack([np.sin(angles), 1 - np.cos(angles)]), 8.0)
    assert np.allclose(circle[:6, 2], 0.1 * np.arange(1, 7), atol=0.03)


def test_a_question_comes_after_its_parents():
    assert [*waves(QUESTIONS)] == [["objects", "signs", "limit"], ["motion"], ["change_lane"], ["conflict"], ["brake"]]
    assert [*waves(["motion", "brake"])] == [["motion", "brake"]]


def test_scores_by_hand():
    truth = {**STOP, "cause": "vehicle ahead", "objects": ["vehicle ahead", "cyclist left"]}

    def score(key, **answer):
        return answer_scores(answer, truth, ["objects", "cause", "speed", "path"])[key]

    assert [score("action", speed=one, path="follow") for one in CHOICES["speed"]] == [0.125, 0.25, 0.5, 1]
    assert score("action") == score("cause") == score("objects") == score("objects", objects=[]) == 0
    assert score("objects", objects=truth["objects"]) == 1
    # The weights are 7.5 and 1.5.
    swapped = (1.5 + 7.5 / np.log2(3)) / (7.5 + 1.5 / np.log2(3))
    assert score("objects", objects=truth["objects"][::-1]) == pytest.approx(swapped)
    assert macro_f1("aaaa", "aaab") == pytest.approx(3 / 7) and macro_f1([None, "b"], "ab") == 0.5
