"""The manual is whole, and its links hold. `test_manual.py` runs its commands."""

import re
import runpy
from pathlib import Path

import driving

ROOT = Path(__file__).parents[2]


def test_the_scene_example_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(ROOT / "examples" / "own_scene.py"))
    assert "'driving_score': 100.0" in capsys.readouterr().out


def test_the_api_page_names_all_that_is_public():
    page = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    assert [name for name in driving.__all__ if not re.search(rf"`{name}[`(]", page)] == []
    assert all(getattr(driving, name).__name__ == name for name in driving.__all__)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_somewhere():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
            path = page.parent / (target or page.name)
            assert path.exists() and (not anchor or anchor in anchors(path)), f"{page.name}: {target}#{anchor}"
