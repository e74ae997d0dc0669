import json
import multiprocessing
import pickle
import shutil

import numpy as np
import pytest

import driving
from driving import InputError, Scorer
from driving.eval import check_scene
from driving.scene.files import scene_hash
from tests.builders import mover, straight_scene

TIMES = 0.5 * np.arange(1, 9)


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stores") / "demo store"
    assert driving.convert("demo", folder, limit=2, progress=False) == {
        "scenes": 2,
        "one_shot_scenes": 42,
        "problems": [],
    }
    return folder


@pytest.fixture(scope="module")
def plans():
    return np.random.default_rng(0).normal([3.0, 0, 0], [1.5, 0.3, 0.03], (42, 19, 8, 3)).cumsum(2)


def test_a_store_gives_what_its_scenes_give(store, demo, plans):
    for metric in ("pdms", "epdms"):
        stored, direct = Scorer(store, metric), Scorer(demo[:2], metric)
        assert stored.ids == direct.ids and stored.ids[:2] == ["demo-0-000", "demo-0-000@0.5"]
        total = stored.score(stored.ids, plans).total
        assert np.array_equal(total, direct.score(stored.ids, plans).total) and len(np.unique(total)) > 20
    assert [scene_hash(scene) for scene in driving.load_scenes(store)] == [scene_hash(scene) for scene in demo[:2]]


def test_grouping_order_and_threads_change_nothing(store, plans):
    scorer = Scorer(store, "epdms")
    total, parts = scorer.score(scorer.ids, plans)
    assert np.array_equal(scorer.score(scorer.ids[::-1], plans[::-1, ::-1], threads=2).total, total[::-1, ::-1])
    assert [scorer.score(scorer.ids[5:6], plan[None, None]).total.item() for plan in plans[5]] == total[5].tolist()
    multiplier = parts["nc"] * parts["dac"] * parts["ddc"] * parts["tlc"]
    np.testing.assert_allclose(
        total, multiplier * (5 * parts["ep"] + 5 * parts["ttc"] + 2 * parts["lk"] + 2 * parts["hc"]) / 14
    )


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_pickle_and_fork_after_use(store, plans):
    scorer = Scorer(store, threads=2)
    expected = scorer.score(scorer.ids, plans).total
    assert np.array_equal(pickle.loads(pickle.dumps(scorer)).score(scorer.ids, plans).total, expected)
    context = multiprocessing.get_context("fork")
    queue = context.Queue()
    child = context.Process(target=lambda: queue.put(scorer.score(scorer.ids, plans).total))
    child.start()
    assert np.array_equal(queue.get(timeout=60), expected)
    child.join()


def test_torch_tensors_of_any_dtype(store, plans):
    torch = pytest.importorskip("torch")
    scorer = Scorer(store)
    for dtype in (torch.bfloat16, torch.float16, torch.float32, torch.float64, torch.int32):
        tensor = torch.tensor(plans).to(dtype).requires_grad_(dtype.is_floating_point)
        assert np.array_equal(scorer.score(scorer.ids, tensor).total, scorer.score(scorer.ids, tensor.tolist()).total)


def test_a_bad_plan_scores_zero_and_harms_no_other():
    scorer, plans = Scorer([straight_scene()]), np.tile(np.outer(TIMES, [15.0, 0, 0]), (1, 5, 1, 1))
    good = scorer.score(["straight"], plans).total[0, 0]
    plans[0, 1:4, 3, 1] = np.nan, np.inf, 1e300
    total, parts = scorer.score(["straight"], plans)
    assert good > 0 and total[0].tolist() == [good, 0, 0, 0, good] and parts["valid"][0].tolist() == [1, 0, 0, 0, 1]
    wild = np.random.default_rng(0).normal(size=(1, 400, 8, 3)) * 10.0 ** np.arange(-12, 8, 0.05)[:, None, None]
    for metric in ("pdms", "epdms"):
        total = Scorer([straight_scene([mover(20)])], metric).score(["straight"], wild).total
        assert ((total >= 0) & (total <= 1)).all()


def test_other_samplings():
    scorer = Scorer([straight_scene()])
    totals = [
        scorer.score(["straight"], np.outer(4 / n * np.arange(1, n + 1), [9.0, 0, 0])[None, None], **given).total.item()
        for n, given in ((8, {}), (40, {}), (16, {"interval": 0.25}))
    ]
    assert 0 < totals[0] < 1 and totals == pytest.approx([totals[0]] * 3)
    assert scorer.score([], np.zeros((0, 4, 8, 3))).total.shape == (0, 4)


@pytest.mark.parametrize(
    ("ids", "shape", "message"),
    [
        (["straigt"], (1, 1, 8, 3), "such as 'straight'"),
        (["straight"], (1, 8, 3), "shape"),
        (["straight"], (2, 1, 8, 3), "list of 2"),
        (["straight"], (1, 1, 6, 3), "interval"),
    ],
)
def test_bad_calls(ids, shape, message):
    with pytest.raises(InputError, match=message):
        Scorer([straight_scene()]).score(ids, np.zeros(shape))


def test_a_damaged_store_is_refused_before_a_kernel_reads_it(store, plans, tmp_path):
    copy = shutil.copytree(store, tmp_path / "copy")
    content = bytearray((copy / "data.bin").read_bytes())
    content[-5000] ^= 1
    for damaged in (content, content[:-70000]):
        (copy / "data.bin").write_bytes(damaged)
        scorer = Scorer(copy)
        with pytest.raises(InputError, match="damaged"):
            scorer.score(scorer.ids, plans)


def test_a_store_prepared_by_another_version_still_scores(store, plans, tmp_path):
    copy = shutil.copytree(store, tmp_path / "copy")
    (copy / "store.json").write_text(json.dumps({"format": 1, "prepared": 0, "complete": True}))
    entries = [json.loads(line) for line in (copy / "index.jsonl").read_text().splitlines()]
    (copy / "index.jsonl").write_text("".join(json.dumps({**e, "frames": e["frames"][::-1]}) + "\n" for e in entries))
    ids = Scorer(store).ids
    assert np.array_equal(Scorer(copy).score(ids, plans).total, Scorer(store).score(ids, plans).total)


def test_convert_resumes_and_overwrites_nothing(store, plans, tmp_path):
    copy = shutil.copytree(store, tmp_path / "copy")
    for name, cut in (("index.jsonl", 30), ("data.bin", 1001)):
        (copy / name).write_bytes((copy / name).read_bytes()[:-cut])
    (copy / "store.json").write_text((copy / "store.json").read_text().replace("true", "false"))
    with pytest.raises(InputError, match="not converted to the end"):
        Scorer(copy)
    with pytest.raises(InputError, match="--overwrite"):
        driving.convert("demo", copy, limit=3)
    with pytest.raises(InputError, match="other files"):
        driving.convert("demo", tmp_path)
    driving.convert("demo", copy, limit=2, progress=False)
    ids = Scorer(store).ids
    assert np.array_equal(Scorer(copy).score(ids, plans).total, Scorer(store).score(ids, plans).total)


def test_doctor_can_fail(monkeypatch):
    scene, plans = check_scene.check_scene(), check_scene.check_plans()[None]
    for metric in ("pdms", "epdms"):
        parts = Scorer([scene], metric).score([scene.id], plans).parts
        assert [name for name, values in parts.items() if values.min() == 1] == ["valid"]
    monkeypatch.setitem(check_scene.OFFICIAL, "pdms", np.add(check_scene.OFFICIAL["pdms"], 1e-5))
    assert [check["name"] for check in driving.doctor() if not check["ok"]] == ["pdms"]
