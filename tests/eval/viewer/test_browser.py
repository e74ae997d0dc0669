"""The viewer and the player in Chromium."""

import contextlib
import re
import shutil

import numpy as np
import pytest

import driving
from driving.eval.report.page import templates
from driving.eval.report.replay import replay_of
from driving.eval.report.viewer import scenes as viewer_scenes
from tests.builders import straight_scene
from tests.eval.viewer.planners import HOSTILE
from tests.semantic.stand_ins import said

pytestmark = pytest.mark.system

PLAN, BLAMED = [0x2F, 0xF3, 0xE0], [0xFF, 0x7A, 0x2F]
# How many pixels have a colour, and their mean place from the canvas's centre.
PIXELS = """(canvas, colour) => {
  const { width, height } = canvas;
  const copy = new OffscreenCanvas(width, height).getContext("2d");
  copy.drawImage(canvas, 0, 0);
  const { data } = copy.getImageData(0, 0, width, height);
  let [count, x, y] = [0, 0, 0];
  for (let i = 0; i < width * height; i++) {
    if (data[4 * i] !== colour[0] || data[4 * i + 1] !== colour[1] || data[4 * i + 2] !== colour[2]) continue;
    [count, x, y] = [count + 1, x + (i % width), y + i / width];
  }
  return { count, x: x / count - width / 2, y: y / count - height / 2 };
}"""


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or pytest.skip("chromium is not on the PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-background-networking"])


@pytest.fixture
def view():
    """Its viewers outlive the page, which may still be loading an image when a test ends."""
    with contextlib.ExitStack() as stack:
        yield lambda *runs: stack.enter_context(driving.view(*runs, browser=False))


@pytest.fixture
def page(browser, view):
    """It must end without a complaint, a script of a name's, or a page wider than the screen."""
    page = browser.new_page(viewport={"width": 1280, "height": 800}, reduced_motion="reduce", has_touch=True)
    complaints = []
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", lambda error: complaints.append(error))
    yield page
    assert page.evaluate("[document.documentElement.scrollWidth <= innerWidth, window.ran]") == [True, None]
    assert complaints == []
    page.close()


def wait_for_step(page, step):
    page.locator("output", has_text=re.compile(f"step {step}$")).wait_for()


def pick(page, name):
    page.locator(".row", has_text=name).first.click()
    page.locator("main[aria-busy=false] h1", has_text=name).wait_for()


@pytest.mark.parametrize("width", [1280, 360], ids=["desktop", "phone"])
def test_a_user_finds_a_crash_by_its_cause_jumps_to_it_and_sees_the_plan(page, view, run, width):
    page.set_viewport_size({"width": width, "height": 800})
    viewer = view(run)
    page.goto(viewer.url)
    page.get_by_label("Cause").select_option("contact with a vehicle")
    assert page.locator(".row .id").all_inner_texts() == ["crash"]
    pick(page, "crash")
    canvas = page.locator("canvas")
    page.get_by_role("button", name="Next event").click()
    wait_for_step(page, 24)
    assert "contact with a vehicle (agent 0)" in page.locator(".map-notice").inner_text()
    assert page.locator(".plot b").all_inner_texts() == ["10.0 m/s", "0.0 m/s²", "0.0 s"]
    plan, hit = canvas.evaluate(PIXELS, PLAN), canvas.evaluate(PIXELS, BLAMED)
    assert plan["count"] > 100 and plan["x"] > 40 and abs(plan["y"]) < 2 and 0 < hit["x"] < plan["x"]
    page.locator("#cameras img[src$='step=24']").first.wait_for()
    assert page.locator("#rerun code").inner_text().endswith("crash --step 24")

    page.get_by_role("button", name="Zoom in").click()
    assert canvas.evaluate(PIXELS, BLAMED)["x"] == pytest.approx(1.4 * hit["x"], rel=0.1)
    page.get_by_role("button", name="Step forward").click()
    page.keyboard.press("Shift+ArrowLeft")
    page.wait_for_url(re.compile("#scene=crash&step=15&cause=contact"))
    page.reload()
    wait_for_step(page, 15)
    assert page.locator(".row").count() == 1


def test_what_a_model_said_follows_the_step_and_stays_text(page, view, serve, tmp_path):
    script = "<img src=x onerror='window.ran=1'></script>"
    server = serve(lambda number: said(f'{script} {number} {"wide" * 200} {{"speed":"stop","path":"follow"}}'))
    arguments = {"url": server.url, "input": "text"}
    driving.bench([straight_scene(steps=12)], "vlm", planner_args=arguments, out=tmp_path / "run", progress=False)
    page.goto(f"{view(tmp_path / 'run').url}#scene=straight&step=4")
    wait_for_step(page, 4)
    assert page.locator("#said dd").first.inner_text().startswith(f"{script} 0 wide")
    assert "1 could not be read. The commentator says" in page.locator("#said dd").last.inner_text()
    page.get_by_role("button", name="Step forward").click()
    page.locator("#said dd", has_text=f"{script} 1 wide").wait_for()
    assert page.locator("#said img").count() == 0


def test_the_wheel_and_a_pinch_zoom_and_a_long_drive_plays_through_its_parts(page, view, run, monkeypatch):
    monkeypatch.setattr(viewer_scenes, "PART_STEPS", 20)
    viewer = view(run)
    page.goto(f"{viewer.url}#scene=crash&step=18")
    wait_for_step(page, 18)
    canvas = page.locator("canvas")
    before, box = canvas.evaluate(PIXELS, BLAMED)["x"], canvas.bounding_box()
    canvas.dispatch_event("wheel", {"deltaY": -347})
    assert canvas.evaluate(PIXELS, BLAMED)["x"] == pytest.approx(2 * before, rel=0.1)
    touch, (x, y) = page.context.new_cdp_session(page), (box["x"] + 200, box["y"] + 100)
    for kind, gaps in (("touchStart", [80]), ("touchMove", [60]), ("touchMove", [40]), ("touchEnd", [])):
        points = [{"x": x + side * gap, "y": y, "id": side + 1} for gap in gaps for side in (-1, 1)]
        touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
    assert canvas.evaluate(PIXELS, BLAMED)["x"] == pytest.approx(before, rel=0.1)

    page.get_by_role("button", name="Play").click()
    page.locator("output", has_text=re.compile(r"step [23]\d")).wait_for()
    page.get_by_label("Part of the drive").select_option("40")
    wait_for_step(page, 40)
    page.locator(".event-list button").first.click()
    wait_for_step(page, 24)


def test_two_runs_play_under_one_slider(page, view, run, other_run):
    viewer = view(run, other_run)
    page.goto(viewer.url)
    page.get_by_label("Order").select_option("gained")
    assert page.locator(".row .id").all_inner_texts()[:2] == ["crash", "free"]
    assert [text[0] for text in page.locator(".row b").all_inner_texts()[:2]] == ["+", "-"]
    pick(page, "crash")
    page.get_by_label("Time", exact=True).fill("20")
    first, second = (float(text.split()[0]) for text in page.locator(".plot b").all_inner_texts()[:2])
    assert first == 10 and 2 < second < 3
    ahead = [canvas.evaluate(PIXELS, PLAN)["count"] for canvas in page.locator("canvas").all()]
    assert len(ahead) == 2 and ahead[0] > 100 > ahead[1]


def test_names_stay_text(page, view, run):
    viewer = view(run, run)
    page.goto(viewer.url)
    page.get_by_label("Search by id").fill("</SCRIPT>")
    pick(page, HOSTILE)
    page.locator(".event-list button", has_text="(agent <img src=x>)").first.click()
    assert page.locator("#runs b").first.inner_text() == HOSTILE == page.locator("h1").inner_text()
    assert page.locator(".map-label").first.inner_text() == f"A: {HOSTILE}"
    assert page.locator("#cameras figcaption").first.inner_text() == "<b>front</b>"
    assert page.locator("img").count() == page.locator("#cameras img").count() == 4
    page.goto(f"{viewer.url}#scene=raises")
    page.locator(".problem", has_text=HOSTILE).first.wait_for()
    page.goto(f"{viewer.url}#scene=<img src=x>")
    page.locator(".problem", has_text="no scene <img src=x> here").wait_for()
    page.goto((run / "report.html").as_uri())
    page.locator(".marks button").first.click()
    assert "(agent <img src=x>)" in page.locator(".map-notice").first.inner_text() and not page.locator("img").count()


def test_a_pair_is_aligned_by_scene_time_also_with_only_the_keys_that_old_boards_hold(page, run, scenes):
    rollout, events = driving.load_rollout(run, "crash"), [{"cause": "collisions_vehicle", "agent": "0", "step": 24}]
    new, old = (replay_of(scenes[1], rollout, events, steps) for steps in (np.arange(31), np.arange(20, 51, 2)))
    old = {
        key: old[key]
        for key in ("from", "seconds", "size", "ego", "human", "route", "areas", "marks", "signals", "agents")
    }
    old["agents"] = [{key: its[key] for key in ("kind", "size", "blamed", "present", "poses")} for its in old["agents"]]
    source = """{% from "replays.html" import pair %}<style>{% include "report.css" %}</style>
        {{ pair(replays, ["new", "old"]) }}<script>{% include "player.js" %}</script>"""
    replays = [{"scene": {"events": events}, "data": data} for data in (new, old)]
    page.set_content(templates().from_string(source).render(replays=replays))
    assert page.locator(".map-notice").all_inner_texts() == ["", "Starts at 2.0 s"]
    page.get_by_role("button", name="Next event").click()
    wait_for_step(page, 24)
    first, second = (canvas.evaluate(PIXELS, BLAMED) for canvas in page.locator("canvas").all())
    assert first["x"] == pytest.approx(second["x"], abs=2) and first["x"] > 10
    assert page.locator(".plot b").all_inner_texts()[:2] == ["10.0 m/s"] * 2
    page.get_by_label("Time", exact=True).press("End")
    wait_for_step(page, 50)
    assert page.locator(".map-notice").all_inner_texts() == ["Ends at 3.0 s", ""]
