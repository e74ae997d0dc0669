"""On a real Ray cluster of two nodes, results equal those of one process."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import types
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import driving
from driving import InputError
from driving.support.cluster import workers as ray_workers
from driving.support.cluster.actor_group import ActorGroup
from driving.support.cluster.connection import connect
from driving.support.files import read_npz
from tests.builders import straight_scene, write_av2_forecasting
from tests.cluster.planners_on_nodes import Counter, Unlucky
from tests.eval.test_bench import alive, wait_for
from tests.ray_cluster import local_cluster

pytest.importorskip("ray")
pytestmark = [pytest.mark.system, pytest.mark.skipif(sys.platform != "linux", reason="these tests read /proc")]

PLANNERS = Path(__file__).with_name("planners_on_nodes.py")
UNLUCKY = f"{PLANNERS}:Unlucky"


@pytest.fixture(scope="module")
def cluster():
    with local_cluster() as cluster, connect(cluster.address):
        yield cluster


@pytest.fixture(autouse=True)
def marks(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "marks").mkdir()
    return tmp_path / "marks"


@pytest.fixture
def private(tmp_path):
    """A folder that no other process has at this path, as if the nodes were other machines."""
    import fcntl

    (tmp_path / "private").mkdir()
    opened = os.open(tmp_path / "private", os.O_RDONLY)
    number = fcntl.fcntl(opened, fcntl.F_DUPFD_CLOEXEC, 900)
    yield Path(f"/proc/self/fd/{number}")
    os.close(opened)
    os.close(number)


def bench(scenes, planner, **options):
    return driving.bench(scenes, planner, progress=False, **options)


def content(folder, kind):
    """All that a run says about its scenes, and its rollouts."""
    results = json.loads(Path(folder, "results.json").read_text())
    files = {path.name: read_npz(path, kind, 1) for path in Path(folder, "rollouts").iterdir()}
    rollouts = {name: (head, {key: a.tobytes() for key, a in arrays.items()}) for name, (head, arrays) in files.items()}
    assert len(rollouts) == results["counts"]["ok"] > 0
    return {key: value for key, value in results.items() if key not in ("config", "timing")}, rollouts


def test_a_lost_process_worker_and_node_change_nothing(cluster, marks):
    def cut_the_power():
        wait_for((marks / "node").exists)
        cluster.replace_second_node()

    mishaps = {"any": "node", "demo-0-003": "worker", "demo-0-004": "process"}
    with ThreadPoolExecutor() as threads:
        cut = threads.submit(cut_the_power)
        arguments = {"marks": str(marks), "mishaps": mishaps}
        bench("demo", UNLUCKY, planner_args=arguments, limit=6, plan_timeout=200, ray=cluster.address, out="ray")
        cut.result()
    assert sorted(os.listdir(marks)) == ["node", "process", "worker"]
    bench("demo", Unlucky(), limit=6, out="here")
    assert content("ray", "rollout") == content("here", "rollout")


def test_a_planner_that_crashes_or_hangs_fails_only_its_scene(cluster):
    scenes = [straight_scene(id=name) for name in ("segfaults", "hangs", "takes-its-worker", "fine")]
    found = bench(scenes, f"{PLANNERS}:Faulty", plan_timeout=2, ray=cluster.address)["scenes"]
    assert [scene["status"] for scene in found] == ["failed", "failed", "failed", "ok"]
    assert found[0]["reason"] == "the planner was killed by signal 11"
    assert found[1]["reason"] == "the planner did not answer within 2 s (--plan-timeout raises the limit)"
    assert "lost with its Ray worker" in found[2]["reason"] and "each of 3 tries" in found[2]["reason"]


def test_nodes_need_none_of_the_drivers_small_files(cluster, private):
    (private / "parts").mkdir()
    (private / "parts" / "pace.py").write_text("def pace(file): return float(open(file).read())")
    (private / "base.txt").write_text("5")
    (private / "extra.txt").write_text("2")
    (private / "mine.py").write_text(
        "import pathlib, numpy\nfrom parts.pace import pace\nclass Mine:\n"
        "    def __init__(self, extra):\n"
        "        self.speed = pace(pathlib.Path(__file__).with_name('base.txt')) + pace(extra)\n"
        "    def plan(self, seen): return seen.route_ahead(self.speed * 0.5 * numpy.arange(1, 9))\n"
    )
    driving.save_scene(straight_scene(), private / "a.scene.npz")
    (private / "b.scenario.toml").write_text("[road]\nlength = 20\n")
    run = [private / "a.scene.npz", private / "b.scenario.toml"], f"{private}/mine.py:Mine"
    bench(*run, planner_args={"extra": f"{private}/extra.txt"}, ray=cluster.address, workers=1, out=private / "ray")
    seven = type("Seven", (), {"plan": lambda _, seen: seen.route_ahead([3.5 * n for n in range(1, 9)])})
    bench(run[0], seven, out="here")
    assert content(private / "ray", "rollout") == content("here", "rollout")


def test_a_wrapper_takes_its_bases_along(cluster, private):
    (private / "bases.py").write_text(Path(__file__).parents[1].joinpath("planners/bases.py").read_text())
    scenes, base = [straight_scene(steps=20)], f"{private}/bases.py:Cruiser"
    options = {"steps": 100, "settings": {"evaluations": 0, "rows": 1, "threshold": 0}, "progress": False}
    driving.train("monitor", scenes, base=base, planner_args={"speed": 9}, out=private / "run", **options)
    arguments = {"fast": str(private / "run"), "slow": "idm"}
    there = bench(scenes, "fast-slow", planner_args=arguments, ray=cluster.address, workers=1, out="ray")
    assert there["counts"]["ok"] == 1 and list(there["wrapper"]["bases"]) == ["fast", "fast.base", "slow"]
    here = bench(scenes, driving.load_planner("fast-slow", arguments), out="here")
    assert there["summary"] == here["summary"] and there["summary"]["cls"] < 0.9


def test_what_a_node_lacks_stops_the_run(cluster, private, monkeypatch):
    write_av2_forecasting(private / "logs")
    with pytest.raises(InputError, match=r"on the Ray node .*logs.* is missing.*Mount"):
        bench(private / "logs", "idm", ray=cluster.address, out="run")
    # The log is there, but not its map.
    road = next(write_av2_forecasting(Path("logs")).parent.glob("*.json"))
    (private / "map.json").write_bytes(road.read_bytes())
    road.unlink()
    road.symlink_to(private / "map.json")
    with pytest.raises(InputError, match=r"cannot read .* as this machine can"):
        bench("logs", "idm", ray=cluster.address, out="run")
    monkeypatch.setattr(driving, "__version__", "0.0.0")
    with pytest.raises(InputError, match=r"has driving .* this machine has 0\.0\.0"):
        bench("demo", "idm", ray=cluster.address, out="run")
    absent = types.ModuleType("not_on_the_nodes")
    absent.SupervisorActor = type("SupervisorActor", (ray_workers.SupervisorActor,), {"__module__": absent.__name__})
    monkeypatch.setitem(sys.modules, absent.__name__, absent)
    monkeypatch.setattr(ray_workers, "SupervisorActor", absent.SupervisorActor)
    with pytest.raises(InputError, match=r"cannot import driving .*No module named 'not_on_the_nodes'.*Install"):
        bench("demo", "idm", ray=cluster.address, out="run")
    assert not Path("run").exists()


def test_ctrl_c_leaves_nothing_and_one_shot_resumes_within_a_scene(cluster, marks, cli):
    command = ["bench", "--limit", "4", "--mode", "one-shot", "--planner", UNLUCKY, "--ray", cluster.address]
    command += ["--planner-arg", f"marks={marks}", "--planner-arg", "mishaps={'demo-0-000@1.0': 'stall'}"]
    with subprocess.Popen([sys.executable, "-m", "driving", *command, "--out", "ray"]) as process:
        journal = Path("ray/journal.jsonl")  # it is made for the first entry
        wait_for(lambda: (marks / "stalled").exists() and journal.exists() and journal.read_text().count("\n") == 2)
        process.send_signal(signal.SIGINT)
    worker, scratch = (marks / "stalled").read_text().split()
    assert process.returncode == 130 and not alive(worker) and not Path(scratch).exists()
    assert "2 are already in ray" in cli(*command, "--out", "ray").stderr
    bench("demo", Unlucky(), limit=4, mode="one-shot", out="here")
    assert content("ray", "plan") == content("here", "plan")


def test_chained_pseudo_simulation_has_the_same_drives(cluster):
    bench("demo", "idm", limit=2, mode="chained", ray=cluster.address, out="ray")
    bench("demo", "idm", limit=2, mode="chained", workers=1, out="here")
    assert content("ray", "rollout") == content("here", "rollout")


def test_a_dataset_has_the_same_bytes(cluster, marks):
    settings = {"limit": 2, "density": 4, "progress": False}
    arguments = {"marks": str(marks), "mishaps": {"demo-0-001": "worker"}}
    made = driving.augment_scenes(
        "demo", "ray", planner=UNLUCKY, planner_args=arguments, ray=cluster.address, workers=1, **settings
    )
    driving.augment_scenes("demo", "here", planner=Unlucky(), **settings)
    ray, here = ({p.name: p.read_bytes() for p in Path(out).rglob("*.parquet")} for out in ("ray", "here"))
    assert ray == here and len(ray) == 2 and not made["problems"] and os.listdir(marks) == ["worker"]


def test_a_store_has_the_same_bytes(cluster):
    driving.convert("demo", "ray", limit=2, workers=1, ray=cluster.address, progress=False)
    driving.convert("demo", "here", limit=2, workers=1, progress=False)
    assert all(Path("ray", name).read_bytes() == Path("here", name).read_bytes() for name in os.listdir("here"))


def test_an_actor_group_keeps_its_workers_and_replaces_lost_ones(cluster, marks):
    with connect(cluster.address) as ray, contextlib.closing(ActorGroup(ray, Counter, [marks])) as team:
        first, second, third = team.call(["a", "b"]), team.call(["c", "d", "e"]), team.call(["f", "unlucky"])
        one, other = (process for _, process, _, _ in first)
        assert [answer[:3] for answer in second] == [("C", one, 2), ("D", other, 2), ("E", one, 3)] and one != other
        assert [answer[0] for answer in third] == ["F", "UNLUCKY"] and third[1][1] != other
        with pytest.raises(InputError, match="each of 3 tries"):
            team.call(["fatal"])


def test_gpus_are_shared_out_by_ray(cluster, marks):
    with connect(cluster.address, gpus=0.5) as ray, contextlib.closing(ActorGroup(ray, Counter, [marks])) as team:
        assert len(team) == 1 and team.call(["a"])[0][3] == "5"
    with pytest.raises(InputError, match="2 GPUs"):
        bench("demo", "idm", ray=cluster.address, ray_gpus=2)


@pytest.mark.parametrize(("algorithm", "steps"), [("grpo", 12_000), ("ppo", 8000)])
def test_training_gives_the_same_weights_and_outlives_a_worker(cluster, algorithm, steps):
    from tests.training.test_train import NETWORKS, SMALL_GROUPS, train, weights

    Path("terms.py").write_text("def slow(telemetry):\n    return -telemetry.speed\n")
    settings = SMALL_GROUPS if algorithm == "grpo" else {"horizon": 16, "learning_rate": 0.05}
    options = {"steps": steps, "network": f"{NETWORKS}:Mortal", "weights": {"terms.py:slow": 0.1}, "limit": 2}
    train(algorithm, "demo", "here", {**settings, "shards": 2}, **options)
    train(algorithm, "demo", "ray", settings, ray=cluster.address, **options)
    here, there = weights("here"), weights("ray")
    assert all(here[key].equal(there[key]) for key in here) and (here["scores"][0] != 0.5 or here["push"] != -0.3)
    Path("doom").touch()
    done = train(algorithm, "demo", "lost", {**settings, "lag": 1}, ray=cluster.address, **options)
    assert not Path("doom").exists() and done["steps"] >= steps and done["stopped"] is None


def test_a_reward_model_scores_a_diffusion_planner_there_as_here(cluster):
    from tests.training.test_train import weights

    options = {"limit": 1, "workers": 1, "progress": False}
    driving.train("reward-model", "demo", out="scores", steps=2, settings={"evaluations": 0}, **options)
    options.update(network="diffusion", weights={"scores": 1}, steps=20_000)
    for out, address in (("here", None), ("there", cluster.address)):
        driving.train("grpo", "demo", out=out, ray=address, settings={"evaluations": 0, "shards": 1}, **options)
    here, there = weights("here"), weights("there")
    assert all(here[key].equal(there[key]) for key in here)
