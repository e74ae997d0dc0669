"""Open the samples in the working folder, as users would. Each reading gives what must stay the same."""

import gzip
import json
from pathlib import Path

import numpy as np
import pyarrow.parquet

import driving
from driving.models.scorers import load_scorer
from driving.runs.rollouts import load_plan, read_rollout
from tests.builders import COAST, drive
from tests.leaderboards.serving import get, served
from tests.semantic.stand_ins import write_tiny_model

QUIET = {"workers": 1, "progress": False}
SCENE = "led.scene.npz"
HERE = "<samples>/"  # stands for their folder, in settings and results
_SMALL = {"evaluations": 0, "rows": 8}
TRAINED = {
    "vector": ("il", 2, {}),
    "camera": ("il", 2, {"network": "camera", "settings": {"batch_size": 8}}),
    "ppo": ("ppo", 100, {"config": "reward.toml"}),
    "sac": ("sac", 100, {"settings": {"buffer_size": 1000}}),
    "traffic": ("traffic", 100, {"settings": {"imitation_updates": 2, "decisions": 8}}),
    "clip": ("clip", 1, {"init": "base", "settings": {"pairs": 2, "layers": 1, "batch_size": 8}}),
}


def unpack():
    for path in [*Path().rglob("*.packed")]:
        path.with_suffix("").write_bytes(gzip.decompress(path.read_bytes()))
        path.unlink()
    for path in (*Path().rglob("*.json"), *Path().rglob("*.jsonl")):
        path.write_text(path.read_text().replace(HERE, f"{Path.cwd()}/"))


def train(name, times=1):
    algorithm, steps, more = TRAINED[name]
    options = {**more, "settings": {**_SMALL, **more.get("settings", {})}, "device": "cpu", **QUIET}
    return driving.train(algorithm, SCENE, out=f"trained/{name}", steps=times * steps, eval_scenes=SCENE, **options)


def _scene():
    return driving.load_scenes(SCENE)[0]


def _benched(planner, **options):
    return driving.bench(SCENE, planner, out="benched", overwrite=True, **options, **QUIET)


def scene_file():
    scene = _scene()
    return [scene.id, scene.start, scene.steps, scene.ego[-1].tolist(), scene.tracks.states[:, -1].tolist()]


def store():
    scorer, plans = driving.Scorer("store"), np.arange(1, 9)[:, None] * np.array([[[3.0, 0, 0]], [[9.0, 0, 0]]])
    return [[*scorer.ids], scorer.score(scorer.ids[:1], plans[None]).total.tolist(), driving.load_scenes("store")[0].id]


def files_that_users_write():
    (camera,) = driving.load_rig("rig.toml")
    scores = _benched("plans.npz", mode="one-shot", limit=1)["summary"]
    return [len(driving.load_scenes("road.scenario.toml")), camera.intrinsics.tolist(), camera.pitch, scores]


def runs():
    rollout = read_rollout(Path("runs/closed-loop"), _scene())
    plans = [load_plan(Path("runs", mode), "led").poses[-1].tolist() for mode in ("one-shot", "pseudo")]
    compared = [driving.compare(run, run)[0]["passed"] for run in sorted(Path("runs").iterdir())]
    again = [scene.id for scene in driving.load_scenes("runs/closed-loop")]
    return [rollout.ego[-1].tolist(), rollout.agents.states[:, 20].tolist(), plans, compared, again]


def dataset():
    table = pyarrow.parquet.read_table("dataset/train")
    done = driving.train("il", "dataset", out="read", network="camera", steps=1, settings=_SMALL, **QUIET)
    return [sorted(table.column_names), table["kind"].to_pylist(), done["steps"]]


def policies():
    """Where each network has driven after a second: its inputs must keep their meaning too."""
    ends = {}
    for name in ("vector", "camera", "ppo", "sac"):
        assert _benched(f"trained/{name}")["counts"]["ok"] == 1
        ends[name] = read_rollout(Path("benched"), _scene()).ego[10, :4].tolist()
    return ends


def traffic():
    return drive(_scene(), COAST, "trained/traffic").agents.states[:, 10].tolist()


def scorers():
    write_tiny_model("base", "Siglip")
    frames = np.arange(64 * 64 * 3).reshape(1, 64, 64, 3).astype(np.uint8)
    small, large = (load_scorer(name, "cpu") for name in ("trained/clip", "trained/clip/tuned.safetensors"))
    return [small.images(frames)[0, :4].tolist(), [*large.images(frames).shape]]


def resumed_training():
    write_tiny_model("base", "Siglip")
    kept = {}
    for name in TRAINED:
        curves = Path("trained", name, "curves.jsonl")
        before = curves.read_text()
        train(name, 1 + json.loads(before.splitlines()[-1])["steps"] // TRAINED[name][1])
        kept[name] = curves.read_text().startswith(before) and curves.read_text() != before
    return kept


def splat():
    whole, world = driving.load_splat("splat"), driving.load_splat("splat/splat.ply")
    pose = whole.path[0].copy()
    pose[:3, 3] += whole.origin
    picture = whole.render(driving.Camera("front", 32, 16), pose)
    return [len(whole), len(world), [*whole.objects], picture.alpha.mean().item(), round(picture.image.mean())]


def leaderboard():
    stored, imported = driving.Leaderboard("leaderboard.db"), driving.Leaderboard("imported.db")
    counts = imported.restore("leaderboard.jsonl.gz")
    assert imported.show() == stored.show() and imported.tokens() == stored.tokens()
    with served("leaderboard.db") as url:
        assert all("first" in get(url + page).raise_for_status().text for page in ("/boards/lab", "/entries/1"))
    (entry,) = stored.show("lab")["boards"][0]["entries"]
    return [counts, entry["name"], entry["rank"], entry["scores"], stored.tokens()[0]["name"]]


READINGS = [
    *(scene_file, store, files_that_users_write, runs, dataset),
    *(policies, traffic, scorers, resumed_training, splat, leaderboard),
]
