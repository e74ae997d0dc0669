"""The VLM as a driver and as a teacher, behind an endpoint that misbehaves."""

import json
import shutil
import time
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest

import driving
from driving.models import vlms
from driving.models.forms import Form
from driving.planners import vlm
from driving.planners.vlm import VlmDriver, read_control
from tests.builders import mover, straight_scene
from tests.semantic.stand_ins import said, write_tiny_language_model

KEY = "sk-not-to-be-seen"
GO = said('{"throttle": 0.5, "steer": 0, "brake": 0}')
SEEN = {"frame": np.zeros((1, 8, 8, 3), np.uint8), "situation": np.array([[3.0, 1, 20, -2]])}


@pytest.fixture(autouse=True)
def without_pauses(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(vlms, "_RETRY_PAUSES", (0.0, 0.0))


@pytest.mark.parametrize(
    ("answer", "control"),
    [
        ('{"throttle": 0.5, "steer": -0.5, "brake": 0.1}', (1.5, 0.61)),
        ('Step 1: ```{"Brake": 7, "steering": "+.5", "throttle": 0}```', (-8, -0.61)),
        ("0.2, 0, 0.25", (-2, 0)),
        ("drive on at 5 m/s", None),
        (
            '<think>{"throttle": 1, "steer": 0, "brake": 0}?</think>{"throttle": 0, "steer": 0, "brake": 8e-1}',
            (-6.4, 0),
        ),
        ('```json\n{"throttle": 0.0, "steer": 0.0, "brake": 0', None),
        ('{"throttle": 0.5, "steer": 0.1, "why": "a car 20 m ahead"}', None),
        ('{"throttle": 1, "steering": "-1", "next_target": "20.0"}', None),
        ("throttle 0, steer 0, brake 0,8", None),
        ("At 8 m/s with 20 m to go: 0.2, 0, 0", None),
        ('{"throttle": NaN, "steer": inf, "brake": null}', None),
    ],
)
def test_answers_are_read_by_name_or_by_order(answer, control):
    assert read_control(answer) == (control and pytest.approx(control))


def test_any_text_gives_a_bounded_control_or_none():
    rng, pieces = np.random.default_rng(0), ["throttle", "steer", "brake", ":", "-", ".", "9" * 400, "1", " ", "٣", "e"]
    for _ in range(2000):
        control = read_control("".join(rng.choice(pieces, 14)))
        assert control is None or (-8 <= control[0] <= 3 and abs(control[1]) <= 1.22)


def test_each_kind_of_failure_costs_one_label_and_is_named(serve, monkeypatch):
    monkeypatch.setenv("DRIVING_API_KEY", KEY)
    script = [GO, "slow", (429, KEY), (200, "<html>"), said(None), said("no idea"), (200, "x" * (2 << 20)), GO]
    server = serve(lambda number: (time.sleep(5), GO)[1] if script[number] == "slow" else script[number])
    driver, faults = VlmDriver("seer", server.url, timeout=2), []
    pushes = [driver.controls(SEEN, faults.append)[0, 0] for _ in script]
    assert pushes == pytest.approx([1.5, *[np.nan] * 6, 1.5], nan_ok=True)
    expected = (
        "timed out",
        "answered 429",
        "no chat completion",
        "no chat completion",
        "no three numbers",
        "did not end",
    )
    assert all(part in fault for part, fault in zip(expected, faults)) and len(faults) == 6
    key, request = server.requests[0]
    assert key == f"Bearer {KEY}" and request["model"] == "seer" and "2.0 m to the right" in json.dumps(request)


def test_the_driver_is_asked_once_a_second(serve):
    server = serve(lambda number: GO if number != 1 else said("hm"))
    arguments = {"url": server.url, "model": "seer"}
    results = driving.bench([straight_scene(steps=35)], "vlm", planner_args=arguments, progress=False)
    assert results["counts"]["ok"] == 1 and len(server.requests) == 4
    speeds = [json.dumps(request).partition("speed is ")[2].split()[0] for _, request in server.requests]
    assert np.diff(list(map(float, speeds)))[1:] == pytest.approx(1.5, abs=0.15)


def bench_on(server, steps=35, **arguments):
    arguments = {"url": server.url, "model": "seer", **arguments}
    return driving.bench([straight_scene(steps=steps)], VlmDriver(**arguments), progress=False, out="run")


def test_a_long_answer_is_read_to_its_end(serve):
    """The endpoint keeps to `max_tokens`, at a token a character."""
    text = 'A car has stopped just ahead, so I brake.\n```json\n{"throttle": 0.0, "steer": 0.0, "brake": 0.8}\n```'
    server = serve(lambda number: said(text[: server.requests[number][1]["max_tokens"]]))
    assert VlmDriver("seer", server.url).controls(SEEN, pytest.fail).tolist() == [[-6.4, 0]]


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        ([GO, said("throttle: 0, steer: 0, brake: 0", finish_reason="length")], "cut short"),
        ([said("hm")], "no three numbers, at 0 s"),
        ([GO, *[said("hm")] * 3], "no three numbers, at 3 s"),
    ],
)
def test_a_driver_without_a_control_fails_its_scene(serve, script, reason):
    (scene,) = bench_on(serve(script.__getitem__))["scenes"]
    assert scene["status"] == "failed" and reason in scene["reason"]


@pytest.mark.parametrize(
    ("good", "answer", "message"),
    [
        (0, (401, KEY), "answered 401.*DRIVING_API_KEY"),
        (0, (404, ""), "answered 404.*model's name"),
        (0, (200, "<html>"), "no chat completion"),
        (2, (503, ""), "answered 503"),
    ],
)
def test_an_endpoint_that_is_out_stops_the_run_and_scores_nothing(serve, good, answer, message):
    with pytest.raises(driving.InputError, match=message):
        bench_on(serve(lambda number: GO if number < good else answer))
    assert not Path("run").exists()


def test_a_passing_failure_is_asked_again(serve):
    steady = bench_on(serve(lambda number: GO), 15)["summary"]
    shutil.rmtree("run")
    server = serve(lambda number: GO if number % 2 else (500, ""))
    assert bench_on(server, 15)["summary"] == steady and len(server.requests) == 4


@pytest.mark.parametrize(
    ("good", "answer", "calls"),
    [
        (0, (401, ""), 1),
        (0, (500, ""), 3),
        (1, (500, ""), 21),
        (0, said("0, 0, 0", finish_reason="length"), 20),
        (0, said("hm"), 20),
    ],
)
def test_a_teacher_that_gives_no_labels_is_an_error(serve, good, answer, calls):
    driver = VlmDriver("seer", serve(lambda number: GO if number < good else answer).url)
    labels = [driver.controls(SEEN, lambda cause: None)[0, 0] for _ in range(calls - 1)]
    assert np.isfinite(labels).sum() == good
    with pytest.raises(driving.InputError):
        driver.controls(SEEN, lambda cause: None)


def test_a_local_answer_that_reaches_the_limit_is_cut(tmp_path):
    """The shorter answer of the batch is whole."""
    local, choices = vlms.load_vlm(write_tiny_language_model(tmp_path)), (["{}"], ["{" + "1 2 " * 100 + "}"])
    whole, cut = local.insisting([vlms.Question([], "?", ending="}", choices=one) for one in choices])
    assert whole == "{}" and isinstance(cut, vlms.CutAnswer)


def test_whatever_a_local_model_prefers_its_answer_can_be_read():
    question, rng = vlm._question(SEEN["frame"][0], SEEN["situation"][0]), np.random.default_rng(0)
    form = Form(Mock(encode=lambda text, **_: list(text.encode())), [*question.between, question.ending])
    for _ in range(200):
        tokens = []
        while not bytes(tokens).endswith(b"}"):
            tokens.append(int(rng.choice(form.allowed_after(tokens))))
        answer = question.opening + bytes(tokens).decode()
        assert list(json.loads(answer)) == ["throttle", "steer", "brake"] and read_control(answer) is not None


@pytest.mark.system
def test_a_teacher_that_often_fails_is_reported_and_no_file_holds_the_key(serve, cli, tmp_path, monkeypatch):
    monkeypatch.setenv("DRIVING_API_KEY", KEY)
    server = serve(lambda number: (401, f"wrong key {KEY}") if number % 2 else GO)
    driving.save_scene(straight_scene([mover(40)]), tmp_path / "a.scene.npz")
    flags = ["--teacher", "vlm", "--planner-arg", f"url={server.url}", "--semantic", "synchronous=true"]
    flags += ["--set", "labels=10", "--set", "rows=4", "--set", "batch_size=16", "--set", "evaluations=0"]
    done = cli("train", "sac", "a.scene.npz", "--out", "run", "--steps", 400, *flags)
    assert done.returncode == 0 and "5 labels were lost: the endpoint answered 401" in done.stderr
    last = json.loads((tmp_path / "run/curves.jsonl").read_text().splitlines()[-1])
    assert len(server.requests) == 10 and last["teacher/labels"] == 5
    leaky = cli(
        "bench", "a.scene.npz", "--planner", "vlm", "--planner-arg", f"url={server.url}?key={KEY}", "--out", "b"
    )
    assert leaky.returncode == 2
    written = [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()]
    assert not any(KEY.encode() in one for one in [*written, (done.stdout + done.stderr + leaky.stderr).encode()])
