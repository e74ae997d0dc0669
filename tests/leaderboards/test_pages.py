"""The pages as text, and in a browser."""

import html
import re
import shutil

import pytest

import driving
from driving.planners.builtin import Idm
from tests.leaderboards.serving import BRAKE, COAST, HOSTILE, ByHand, get


@pytest.fixture
def site(serve, board, leaderboard):
    """Entries 1 to 5 have hostile names. The second and fourth brake hard, which scores less than coasting."""
    url, token = serve(), leaderboard.issue_token(HOSTILE[0])
    for number, name in enumerate(HOSTILE):
        planner = {"planner": name, "arguments": {name: name}, "version": name}
        ByHand(url, token).submit(name, BRAKE if number % 2 else COAST, planner=planner)
    return url


def test_every_page_shows_names_as_text_and_loads_nothing_from_elsewhere(site, monkeypatch):
    ByHand(site).submit("failing", {"error": HOSTILE[0]})
    for path in ("/boards/lab", "/boards/lab/attempts", "/entries/1", "/entries/6", "/compare?entry=1&entry=4", "/"):
        response = get(site + path)
        assert response.status_code == 200 and "default-src 'none'" in response.headers["content-security-policy"]
        assert "<script>" not in response.text and "<img" not in response.text
        assert HOSTILE[0] in html.unescape(response.text)
        assert all(link[0] in "/?" or link == "data:," for link in re.findall(r'(?:href|src)="([^"]*)"', response.text))
    assert "<script>" not in get(f"{site}/boards/lab", params={"q": HOSTILE[0]}).text
    assert "/api/submissions/{number}/finish" in get(f"{site}/docs").text
    assert ",'=1+1," in get(f"{site}/boards/lab/entries.csv").text
    for path, status in (("/boards/a%00", 404), ("/entries/99999999999", 404), ("/compare?entry=1", 400)):
        assert get(site + path).status_code == status
    assert get(f"{site}/boards/lab", params={"sort": HOSTILE[1]}).status_code == 400
    monkeypatch.setattr("driving.leaderboards.server.pages.PAGE_SIZE", 4)
    pages = [get(f"{site}/boards/lab?page={number}").text for number in (1, 2)]
    assert [page.count('name="entry"') for page in pages] == [4, 2] and ['rel="next"' in p for p in pages] == [1, 0]
    chosen = get(f"{site}/boards/lab?q=drop&entry=1&entry=2&entry=77&entry=99999999999").text
    assert re.findall(r'name="entry" value="(\d+)"[^>]* checked', chosen) == ["1", "2"]
    assert all(link.endswith("entry=1&amp;entry=2") for link in re.findall(r'href="(\?[^"]*)"', chosen))
    assert "?sort=cls" in chosen


def test_a_local_entrys_replays_outlive_its_files(serve, database, board, scenes):
    entry = driving.submit(Idm, board="lab", database=database, out="run", progress=False)
    shutil.rmtree(scenes), shutil.rmtree("run")
    page = get(f"{serve()}/entries/{entry['id']}").text
    assert page.count("<canvas") == 3 and str(scenes) not in page


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or pytest.skip("chromium is not on the PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-background-networking"])


@pytest.mark.system
@pytest.mark.parametrize("width", [1280, 360], ids=["desktop", "phone"])
def test_a_reader_sorts_a_board_opens_an_entry_and_plays_a_replay(browser, site, width):
    page = browser.new_page(viewport={"width": width, "height": 800}, reduced_motion="reduce")
    complaints, loaded = [], []
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", complaints.append)
    page.on("request", lambda request: loaded.append(request.url))

    def follow(element):
        with page.expect_navigation():
            element.click()
        assert page.evaluate("[document.documentElement.scrollWidth <= innerWidth, window.ran]") == [True, None]

    def names():
        return page.locator("td.name > a").all_inner_texts()

    page.goto(site)
    follow(page.get_by_role("link", name="Whole board"))
    best_first = names()
    assert best_first == HOSTILE[::2] + HOSTILE[1::2]
    assert page.get_by_role("region", name="Ranking").evaluate("table => table.scrollWidth <= table.clientWidth")
    follow(page.get_by_role("link", name="CLS"))
    assert names() == best_first
    follow(page.get_by_role("link", name="CLS"))
    assert names() == HOSTILE[1::2] + HOSTILE[::2]
    follow(page.get_by_role("link", name=HOSTILE[0]))
    assert page.locator("h1").inner_text().strip() == HOSTILE[0]
    replay = page.locator("figure").first
    assert "blocked" in replay.inner_text() and "collision" in replay.inner_text()
    before = replay.locator("canvas").evaluate("canvas => canvas.toDataURL()")
    replay.get_by_role("button", name="Play").click()
    replay.locator("output", has_text=re.compile(r"0\.[3-9] s")).wait_for()
    assert replay.locator("canvas").evaluate("canvas => canvas.toDataURL()") != before
    follow(page.get_by_role("link", name="lab", exact=True))
    for name in HOSTILE[:2]:
        page.get_by_label(f"Compare {name}").check()
    follow(page.get_by_role("button", name="Compare two"))
    assert page.locator("canvas").count() == 2 and page.locator(".score").first.inner_text().startswith("-0.")
    assert page.locator(".map-label").all_inner_texts() == [f"A: {HOSTILE[0]}", f"B: {HOSTILE[1]}"]
    first = page.locator(".played b").inner_text()
    follow(page.get_by_role("link", name="Next scene"))
    assert page.locator(".played b").inner_text() == page.locator("[aria-current] .id").inner_text() != first
    pictures = "canvases => canvases.map(canvas => canvas.toDataURL())"
    before = page.locator("canvas").evaluate_all(pictures)
    page.get_by_role("slider").press("End")
    assert all(a != b for a, b in zip(before, page.locator("canvas").evaluate_all(pictures)))
    follow(page.get_by_role("link", name="API"))
    assert complaints == [] and all(url.startswith(site) for url in loaded)
    page.close()


@pytest.mark.system
@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
def test_a_choice_survives_searching_sorting_and_paging_and_sub_scores_show_at_any_width(browser, site, monkeypatch):
    monkeypatch.setattr("driving.leaderboards.server.pages.PAGE_SIZE", 3)
    page = browser.new_page(viewport={"width": 360, "height": 800}, reduced_motion="reduce")
    page.goto(f"{site}/boards/lab")
    page.get_by_label(f"Compare {HOSTILE[0]}").check()
    page.get_by_label("Show sub-scores").check()
    for name in ("Next", "Time to collision"):
        with page.expect_navigation():
            page.get_by_role("link", name=name).click()
    page.get_by_label("Find a name").fill("drop")
    with page.expect_navigation():
        page.keyboard.press("Enter")
    assert page.locator("td.name > a").all_inner_texts() == [HOSTILE[1]]
    for width in (360, 800, 1200):
        page.set_viewport_size({"width": width, "height": 800})
        cell = page.locator("td.part").last
        cell.scroll_into_view_if_needed()
        assert 0 < cell.bounding_box()["x"] < width - 20
    assert page.get_by_role("button", name="Compare two").is_disabled()
    page.get_by_label(f"Compare {HOSTILE[1]}").check()
    with page.expect_navigation():
        page.get_by_role("button", name="Compare two").click()
    assert page.locator(".sides a").all_inner_texts() == HOSTILE[:2]
    page.close()


@pytest.mark.system
def test_a_browser_on_another_site_cannot_write(browser, serve, board, leaderboard):
    ours, other = serve(), serve().replace("127.0.0.1", "localhost")
    page = browser.new_page(bypass_csp=True)  # the other site has no policy of ours
    page.goto(other)
    with page.expect_response(f"{ours}/api/boards") as answer:
        page.evaluate("url => fetch(url, {method: 'POST', mode: 'no-cors', body: '{}'})", f"{ours}/api/boards")
    assert answer.value.status == 403 and len(leaderboard.show()["boards"]) == 1
    page.close()
