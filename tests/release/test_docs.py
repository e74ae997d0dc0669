"""The manual is whole, and its links hold. `test_manual.py` runs its commands."""

import ast
import dataclasses
import re
import runpy
from collections import defaultdict
from pathlib import Path

import pytest

import driving
from driving.training.registry import ALGORITHMS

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


def test_the_training_page_names_every_algorithm_and_setting():
    page = (ROOT / "docs" / "training.md").read_text(encoding="utf-8")
    settings = {field.name for name in ("il", "grpo", "ppo") for field in dataclasses.fields(ALGORITHMS[name].config)}
    assert [name for name in [*ALGORITHMS, *settings - {"steps"}] if f"`{name}`" not in page] == []


@pytest.mark.parametrize(
    ("file", "names"),
    [
        ("improving.md", ("residual", "monitor", "dpo", "specialists", "ranked")),
        ("world-models.md", ("reward-model", "dreamer")),
        ("language.md", ("language",)),
    ],
)
def test_a_page_names_the_settings_of_its_methods(file, names):
    page, usual = (ROOT / "docs" / file).read_text(encoding="utf-8"), ALGORITHMS["grpo"].config()
    settings = {field.name for name in names for field in dataclasses.fields(ALGORITHMS[name].config)}
    assert [name for name in settings - set(vars(usual)) if f"`{name}`" not in page] == []


def test_no_package_uses_the_underscored_members_of_another():
    defined, used = defaultdict(set), defaultdict(set)
    for path in (ROOT / "driving").glob("*/**/*.py"):
        package = path.relative_to(ROOT).parts[1]
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.FunctionDef):
                defined[package].add(node.name)
            elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                defined[package].add(node.id)
            elif isinstance(node, ast.Attribute):
                is_own = isinstance(node.value, ast.Name) and node.value.id in ("self", "cls")
                (defined if is_own else used)[package].add(node.attr)
    # These are also members of NamedTuples, of numba, of nuPlan's pickles and of CARLA's scenario runner.
    foreign = {"_fields", "_replace", "_asdict", "_make", "_cache", "_box", "_width", "_client", "_world", "_map"}
    ours = set().union(*defined.values()) - foreign
    private = {name for name in ours if re.match(r"_[a-z]", name)}
    assert {package: found for package, names in used.items() if (found := names & private - defined[package])} == {}
