import contextlib
import lzma
import pickle
import random
import sys
from dataclasses import dataclass
from types import ModuleType

import numpy as np
import pytest
import shapely

import driving
from driving import InputError
from driving.geometry.grid import holders, make_grid
from driving.logs.navsim import metric_cache, openscene, records
from driving.logs.navsim.splits import find_split, read_split
from driving.logs.navsim.submissions import read_submission, write_submission
from driving.logs.pickle_screening import is_regular
from driving.logs.pickles import unpickle
from driving.runs.navsim_tables import read_table
from tests import navsim_files as files

TABLE = """,token,valid,no_at_fault_collisions,ego_progress,comfort,score
0,12e4,True,1.0,0.5,1.0,0.75
1,00ab,False,,,,
2,average,False,1.0,0.5,1.0,0.75
"""


def mutations(content, count, seed=0):
    rng = random.Random(seed)
    for _ in range(count):
        changed = bytearray(content)
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(changed))
            changed[at : at + rng.choice([0, 1, 1, 1, 5])] = rng.choice([b"", bytes([rng.randrange(256)]), b"0"])
        yield bytes(changed)


def test_the_quick_unpickler_reads_what_the_careful_one_does():
    shared = (1, "two")
    value = {"a": [shared, shared, 2**70, -1.5, None, b"x" * 300, {3}], "b": np.float32(2), "c": np.array(["u", "v"])}
    for protocol in (4, 5):
        content, compared = pickle.dumps(value, protocol), 0
        for changed in (content, *mutations(content, 1500)):
            with contextlib.suppress(InputError):
                quick = unpickle(changed, "x", quick=True)
                if is_regular(changed, 100) and isinstance(quick, dict):
                    assert repr(quick.get("a")) == repr(unpickle(changed, "x").get("a"))
                    compared += 1
        assert is_regular(content, 100) and compared > 100


def test_the_screen_passes_no_pickle_that_could_harm_the_quick_unpickler():
    start, name = b"\x80\x04", b"\x8c\x05numpy\x8c\x05dtype\x93"
    for harmful in (
        start + b"Nr\xff\xff\xff\x7f.",  # a memo of gigabytes
        start + b"B\xff\xff\xff\x7f.",
        start + b")" + b"\x85\x94" * 200 + b".",
        start + name + b"\x94" + b"h\x00" + b"}b.",
        start + b"h\x05.",
    ):
        assert not is_regular(harmful, 100)
    assert is_regular(start + name + b".", 100)
    with pytest.raises(InputError, match=r"names 'builtins\.print'"):
        unpickle(pickle.dumps(print, 4), "x", quick=True)


def test_a_damaged_cache_entry_gives_a_scene_or_an_input_error(data, tmp_path, monkeypatch):
    content = lzma.decompress(next(data.glob("pdm/metric_cache/v1/31*/*/*/*.pkl")).read_bytes())
    refused = 0
    for changed in mutations(content, 25):
        monkeypatch.setattr(metric_cache, "_unpacked", lambda _, changed=changed: changed)
        try:
            assert metric_cache.read_token(tmp_path / "token" / "metric_cache.pkl").id == "token"
        except InputError as error:
            refused += "metric_cache.pkl" in str(error)
    assert refused > 5


def test_a_cached_polygon_keeps_its_holes():
    shape = shapely.box(0, 0, 30, 20).difference(shapely.box(5, 5, 10, 10)).union(shapely.box(40, 0, 45, 9))
    points = np.random.default_rng(0).uniform(-2, 47, (2000, 2))
    grid = make_grid(metric_cache._rings(np.array([shape, shapely.box(0, 30, 9, 40)])), np.ones(2, np.uint8))
    assert [0 in polygons for polygons in holders(grid, points)] == shapely.contains_xy(shape, *points.T).tolist()


def test_a_damaged_log_gives_scenes_or_an_input_error(tmp_path):
    log = files.write_dataset(tmp_path, count=14)
    for changed in mutations(log.read_bytes(), 40):
        log.write_bytes(changed)
        with contextlib.suppress(InputError):
            assert [len(scene.ego) for scene in driving.load_scenes(log)] == [66]
    log.write_bytes(b"")
    with pytest.raises(InputError, match=f"{log.name} is truncated"):
        driving.load_scenes(tmp_path)


def test_a_synthetic_scene_is_found_by_its_token(tmp_path):
    files.write_synthetic(tmp_path / "navhard", "abc", 5, (0.0, 1.0))
    dataset = openscene.Dataset(tmp_path)
    assert [frame.synthetic for frame in dataset.history("any", "abc", True)] == [True] * 4
    with pytest.raises(InputError, match=r"has no log other\.pkl with this token"):
        dataset.history("other", "abc", False)


def test_a_submission_loads_as_navsims_classes(tmp_path, monkeypatch):
    for name in (records.TRAJECTORY, records.SAMPLING):
        module, _, member = name.rpartition(".")
        for depth in range(module.count(".") + 1):
            monkeypatch.setitem(sys.modules, module.rsplit(".", depth)[0], ModuleType("stand_in"))
        setattr(sys.modules[module], member, dataclass(type(member, (), {})))
    poses, path = np.random.default_rng(0).normal(size=(40, 3)), tmp_path / "submission.pkl"
    write_submission(path, {"predictions": {"é": (poses, 0.1), "b": (poses[:8], 0.5)}}, {"country": "Perú"})
    content = pickle.loads(path.read_bytes())
    (plans,) = content["predictions"]
    assert content["country / region"] == "Perú" and np.array_equal(plans["é"].poses, poses)
    assert vars(plans["b"].trajectory_sampling) == {"num_poses": 8, "time_horizon": 4.0, "interval_length": 0.5}
    assert np.array_equal(read_submission(path)[0]["b"][0], poses[:8])


def test_splits(tmp_path, monkeypatch):
    folder = tmp_path / "navsim/planning/script/config/common/train_test_split"
    path = files.write_split(folder, ["a", "b"], [[("a", "b"), ("c", "d")], [("e", "f"), ("g", "h")]])
    monkeypatch.setenv("NAVSIM_DEVKIT_ROOT", str(tmp_path))
    split = read_split(find_split("small"))
    assert (split.tokens, split.logs, split.future_frames, split.max_scenes) == (("a", "b"), None, 8, None)
    assert split.of_groups(1).tokens == ("a", "b", "c", "d")
    for changed in mutations(path.read_bytes(), 300):
        path.write_bytes(changed)
        with contextlib.suppress(InputError):
            assert all(len(pair) == 2 for group in read_split(path).groups for pair in group)
    path.write_bytes(b"\xef\xbb\xbfTokens:\r\n- 12e4\r\n- 0012\r\n")
    assert read_split(path).tokens == ("12e4", "0012")
    for text, message in (("[" * 500, "nested over 20"), ("lr: 1", "has no tokens"), ("tokens: a", "must list")):
        path.write_text(text)
        with pytest.raises(InputError, match=message):
            read_split(path)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("num_history_frames: 4\ntoken: [a]", "no key 'token'. Did you mean tokens"),
        ("token: [a]", "Did you mean tokens"),
        ("tokens: [a]\nlog_name:", "Did you mean log_names"),
        ("tokens: [a]\nlimit: 3", "no key 'limit'"),
        ("tokens: [a]\nhas_route: flase", "true or false"),
        ("defaults: [{scenefilter: a}]\nnum_history_frames: 4", "must list scene_filter"),
        ("scene_filter: {token: [a]}\nnum_history_frames: 4", "Did you mean tokens"),
    ],
)
def test_a_slip_in_a_split_does_not_select_everything(tmp_path, text, message):
    (tmp_path / "split.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        read_split(tmp_path / "split.yaml")


def test_only_a_split_without_pairing_lists_its_second_stage_among_its_tokens(tmp_path):
    for groups, tokens in (([], ("a", "b", "c")), ([[("a", "b"), ("c", "d")]], ("a", "b"))):
        path = files.write_split(tmp_path, ["a", "b"], groups)
        with (tmp_path / "scene_filter/small.yaml").open("a") as file:
            file.write("reactive_synthetic_initial_tokens: [c]")
        assert read_split(path).tokens == read_split(tmp_path / "scene_filter/small.yaml").tokens == tokens


def test_result_tables(tmp_path):
    path = tmp_path / "2025.01.02.CSV"
    european = "\ufeffResults\r\n\r\n" + TABLE.upper().replace(",", ";").replace(".", ",").replace("\n", "\r\n")
    for text in (TABLE, european):
        path.write_bytes(text.encode())
        results = read_table(path)
        assert results["summary"] == {"pdms": 0.375}
        assert [(scene["id"].lower(), scene["status"]) for scene in results["scenes"]] == [
            ("12e4", "ok"),
            ("00ab", "failed"),
        ]
    for changed in mutations(TABLE.encode(), 300):
        path.write_bytes(changed)
        with contextlib.suppress(InputError):
            assert 0 <= read_table(path)["summary"]["pdms"] <= 1
    for old, new, message in (
        ("0.75", "75", "score of 12e4 is '75'"),
        ("00ab", "12e4", "twice"),
        ("token", "id", "no col"),
    ):
        path.write_text(TABLE.replace(old, new))
        with pytest.raises(InputError, match=message):
            read_table(path)
