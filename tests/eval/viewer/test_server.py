"""What the viewer's server answers, and to whom."""

import io
import json
import re
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import httpx
import numpy as np
import pytest
from PIL import Image

import driving
from driving import InputError
from driving.eval.report.viewer import scenes as viewer_scenes
from driving.runs.folder import read_results, write_results
from tests import navsim_files
from tests.builders import mover, straight_scene
from tests.eval.viewer.planners import HOSTILE, Braking, Straight
from tests.release.readings import unpack
from tests.sensor_files import write_sensor_log

SAMPLES = Path(__file__).parents[2] / "release" / "samples" / "1"

pytestmark = pytest.mark.usefixtures("without_navsim_data")


@pytest.fixture
def serve():
    """Gives a client of a new viewer."""
    viewers = []

    def start(*runs):
        viewers.append(driving.view(*runs, browser=False))
        return httpx.Client(base_url=viewers[-1].url, trust_env=False, verify=False, timeout=300)

    yield start
    for viewer in viewers:
        viewer.close()


def picture(client, **query):
    response = client.get("/camera", params=query)
    assert response.status_code == 200, response.text
    return np.array(Image.open(io.BytesIO(response.content)))


def test_the_list_says_what_happened_in_every_scene(serve, run):
    content = serve(run).get("/list").json()
    outcomes = {row["id"]: row["runs"][0] for row in content["rows"]}
    assert content["runs"][0]["planner"] == HOSTILE and [score["key"] for score in content["scores"]] == [
        "cls",
        "driving_score",
    ]
    assert outcomes["crash"]["scores"] == [0, 60] and outcomes["free"]["why"] == "no events"
    assert outcomes["crash"]["why"] == "contact with a vehicle at 2.4 s; at-fault collision at 2.4 s"
    assert outcomes["raises"]["causes"] == ["planner failed"] and HOSTILE in outcomes["raises"]["why"]
    assert outcomes["short"]["why"].startswith("skipped: no future") and outcomes["short"]["scores"] == [None, None]


def test_two_runs_are_paired_by_scene(serve, run, other_run, scenes):
    client = serve(run, other_run)
    assert [bool(row["runs"][1]) for row in client.get("/list").json()["rows"]] == [True, True, False, False, False]
    first, second = client.get("/scene?row=1").json()["runs"]
    assert first["data"]["plans"][0] and second["data"]["controls"][0] == [-4, 0] and "plans" not in second["data"]
    assert [its["status"] for its in client.get("/scene?row=3").json()["runs"]] == ["failed", "absent"]
    driving.bench([straight_scene(id="free", steps=12)], Braking, out="unlike", progress=False)
    assert [row.get("unlike") for row in serve(other_run, "unlike").get("/list").json()["rows"]] == [True, None]
    driving.bench([straight_scene(steps=12)], Braking, out="apart", progress=False)
    with pytest.raises(InputError, match="no scene in common"):
        serve(run, "apart")


def test_the_rerun_command_is_quoted_for_a_shell(serve, run):
    client = serve(run)
    plain, hostile = (client.get(f"/scene?row={row}").json()["runs"][0]["rerun"] for row in (1, 2))
    assert shlex.split("7".join(plain)) == ["driving", "rerun", str(run), "crash", "--step", "7"]
    assert shlex.split("7".join(hostile)) == ["driving", "rerun", "--step", "7", "--", str(run), HOSTILE]


def test_a_long_drive_comes_in_parts(serve, run, monkeypatch):
    monkeypatch.setattr(viewer_scenes, "PART_STEPS", 20)
    client = serve(run)
    parts = [client.get(f"/scene?row=1&step={step}").json() for step in (-3, 39, 999)]
    assert [(part["firstStep"], len(part["runs"][0]["data"]["speed"])) for part in parts] == [
        (0, 20),
        (20, 20),
        (40, 11),
    ]
    assert parts[1]["runs"][0]["data"]["from"] == 2 and parts[1]["lastStep"] == 50


@pytest.mark.parametrize(
    ("mode", "more"), [("closed-loop", {"perturb": 1}), ("one-shot", {"limit": 1}), ("pseudo", {})]
)
def test_cameras_show_what_the_planner_saw(serve, mode, more):
    planner = Straight(*Straight.cameras, driving.BirdsEye("channels", 16, 16, channels=True))
    scene = straight_scene([mover(40, 3.5, -8), mover(70, vx=2)])
    driving.bench([scene], planner, mode=mode, out="run", progress=False, **more)
    client = serve("run")
    (shown,) = client.get("/scene").json()["runs"]
    assert shown["cameras"] == [view.name for view in planner.cameras]
    if mode == "pseudo":
        side, starts = shown["data"]["side"], shown["data"]["starts"]
        name, heaviest = "straight" + "@-0.5" * side, 1 + np.argmax([start[2] for start in starts])
        seen = {10: planner.seen[name][0], 50: planner.seen[f"{name}#{heaviest}"][0]}
    else:
        seen = {step: planner.seen["straight"][step * (mode == "closed-loop")] for step in (0, 17)}
    for step, images in seen.items():
        for camera, view in enumerate(Straight.cameras):
            np.testing.assert_array_equal(picture(client, camera=camera, step=step), images[view.name])
        np.testing.assert_array_equal(picture(client, camera=2, step=step)[1:17, 1:17, 0], images["channels"][0])


def test_the_logs_own_images_are_shown_where_the_planner_had_them(serve):
    log = write_sensor_log(Path("log"))
    planner = Straight(driving.load_rig(log)[0].cropped(40, 20, 100, 80).resized(50))
    driving.bench(log, planner, mode="one-shot", limit=2, out="run", progress=False)
    client = serve("run")
    assert "log's own images" in client.get("/scene?row=1").json()["runs"][0]["camerasNote"]
    np.testing.assert_array_equal(picture(client, row=1), *planner.seen["log@0.5"][0].values())

    planner = Straight(driving.Camera("CAM_F0", 32, 18, x=1.7, z=1.85, fov=1.0))
    driving.bench(navsim_files.write_dataset(Path("data")), planner, mode="one-shot", out="tokens", progress=False)
    client = serve("tokens")
    (shown,) = client.get("/scene?row=1").json()["runs"]
    assert len(shown["data"]["plans"][0]) == 18 and shown["rerun"] is None
    assert np.abs(picture(client, row=1, camera=shown["cameras"].index("CAM_F0")) - 40.0).max() <= 1


def test_a_splat_is_drawn_again_while_it_is_there(serve, monkeypatch):
    monkeypatch.chdir(shutil.copytree(SAMPLES, "samples", ignore=shutil.ignore_patterns("trained")))
    unpack()
    planner = Straight(driving.Camera("front", 32, 18))
    driving.bench([straight_scene(steps=11)], planner, splat="splat", out="run", progress=False)
    np.testing.assert_array_equal(picture(serve("run"), step=5), planner.seen["straight"][5]["front"])
    shutil.rmtree("splat")
    refusal = serve("run").get("/camera")
    assert refusal.status_code == 400 and "splat" in refusal.text


def test_what_was_not_kept_or_has_gone_is_said(serve, run):
    results = read_results(shutil.copytree(run, Path("run")))
    results["config"]["simulator"] = results["scenes"][0]["images"] = "carla"
    results["scenes"][1]["source"]["path"] = "gone.scene.npz"
    write_results(Path("run"), results)
    client = serve("run")
    first, second = (client.get(f"/scene?row={row}").json()["runs"][0] for row in (0, 1))
    assert "CARLA's images, which were not kept" in first["camerasNote"] and first["rerun"] is None
    assert "gone.scene.npz no longer exists" in second["error"] and second["events"]


def test_runs_of_an_earlier_version_open(serve, monkeypatch):
    monkeypatch.chdir(shutil.copytree(SAMPLES, "samples", ignore=shutil.ignore_patterns("trained", "*.packed")))
    unpack()
    for mode, frames in (("closed-loop", driving.load_scenes("led.scene.npz")[0].steps + 1), ("one-shot", 41)):
        (shown,) = serve(f"runs/{mode}").get("/scene").json()["runs"]
        assert len(shown["data"]["speed"]) == frames and ("plans" in shown["data"]) == (mode == "one-shot")
    assert serve("runs/pseudo").get("/scene").json()["runs"][0]["data"]["starts"]
    assert driving.load_rollout("runs/closed-loop", "led").plans == ()
    with pytest.raises(InputError, match=r"is closed-loop and .* is pseudo"):
        serve("runs/closed-loop", "runs/pseudo")


def test_it_serves_only_the_run_and_only_to_its_own_page(serve, run):
    client = serve(run)
    for path in ("/", "/viewer.js", "/viewer.css", "/list"):
        response = client.get(path)
        policy = response.headers["content-security-policy"]
        assert response.status_code == 200 and "default-src 'none'" in policy and "unsafe" not in policy
        assert "http:" not in response.text and "https:" not in response.text
        assert client.get(path, headers={"Host": "localhost:9000"}).status_code == 200
        assert client.get(path, headers={"Host": "localhost.example"}).status_code == 403
    assert client.get("/list", headers={"Sec-Fetch-Site": "cross-site"}).status_code == 403
    for path in ("/results.json", "/%2e%2e/results.json", "/rollouts", "/report.html"):
        assert client.get(path).status_code == 404
    for query in (
        "/scene?row=5",
        "/scene?row=-1",
        "/scene?step=1e3",
        "/camera?run=1",
        "/camera?camera=2",
        "/camera?row=3",
    ):
        assert client.get(query).status_code == 400
    assert client.post("/list").status_code == 501 and client.base_url.host == "127.0.0.1"


def test_bad_input_is_refused_at_once(serve, run):
    for options, message in (({"port": 70000}, "0 to 65535"), ({"port": serve(run).base_url.port}, "another --port")):
        with pytest.raises(InputError, match=message):
            driving.view(run, browser=False, **options)
    with pytest.raises(InputError, match="not a run folder"):
        driving.view(run, "nowhere")
    with pytest.raises(InputError, match="is a file"):
        driving.view(run / "scenes.csv")
    assert serve(run / "report.html").get("/list").json()["runs"][0]["name"] == str(run)


def test_the_command_prints_its_address_and_ends_at_ctrl_c(run):
    command = [sys.executable, "-m", "driving", "view", run, "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            (url,) = re.findall(r"http://127\.0\.0\.1:\d+/", process.stdout.readline())
            assert len(httpx.get(f"{url}list", trust_env=False, verify=False).json()["rows"]) == 5
        finally:
            process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=60) == ("", "") and process.returncode == 0


def test_the_list_needs_no_heavy_library():
    code = "import json, sys, driving.cli.main, driving.eval.report.viewer.server; print(json.dumps([*sys.modules]))"
    loaded = json.loads(subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout)
    assert not {"numba", "shapely", "pyarrow", "PIL", "fastapi"} & {*loaded}
