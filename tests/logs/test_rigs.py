import numpy as np
import pytest

import driving
from driving import InputError
from driving.logs.rigs import load_rig, load_sensor_log
from tests.sensor_files import CAMERA, FIRST_STAMP, write_sensor_log

RIG = """
[[camera]]
name = "front"
width = 1920
height = 1080
fx = 1545
cx = 960
cy = 560
distortion = [-0.356, 0.173, 0, 0, -0.052]
x = 1.7
crop = [0, 28, 1920, 1024]
resize = [480]

[[camera]]
name = "côté"
fov_deg = 60
yaw_deg = 90
"""


def rig_of(path, content):
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return load_rig(path)


def test_a_rig_file_as_editors_save_it(tmp_path):
    front, side = rig = rig_of(tmp_path / "rig.toml", RIG)
    assert (front.width, front.height, front.distortion[0], side.name) == (480, 256, -0.356, "côté")
    np.testing.assert_allclose(front.intrinsics, [[386.25, 0, 239.625], [0, 386.25, 132.625], [0, 0, 1]])
    np.testing.assert_allclose([front.x, side.fov, side.yaw, side.aspect], [1.7, np.pi / 3, np.pi / 2, 1])
    shouted = RIG.replace("[[camera]]", "[[Camera]]").replace("fov_deg", "FOV_DEG")
    for content in (RIG.encode("utf-8-sig"), RIG.replace("\n", "\r\n").encode(), shouted):
        assert rig_of(tmp_path / "My Rig.TOML", content) == rig


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("fov_deg", "fov", "unknown key 'fov'.*fov_deg"),
        ("fov_deg = 60", "fov_deg = 60\nfx = 9", "both fx and fov_deg"),
        ("60\nyaw", "180\nyaw", "under 180"),
        ("1545", "-1545", "positive fx"),
        ("1.7", '"1,7"', "x = '1,7', which must be a number"),
        ("1.7", "nan", "must be a number"),
        ("[480]", "480", "list of up to 2"),
        ("28,", "280,", "does not fit"),
        ('name = "front"', "", "has no name"),
        ("côté", "front", "same name"),
        ("[[camera]]", "[[cameras]]", r"only \[\[camera\]\]"),
        (RIG, "", "0 cameras"),
        ("= 1545", "1545", "not readable TOML"),
    ],
)
def test_a_bad_rig_file_is_named(tmp_path, old, new, message):
    with pytest.raises(InputError, match=rf"rig\.toml.*{message}"):
        rig_of(tmp_path / "rig.toml", RIG.replace(old, new))


def test_any_edit_gives_cameras_or_a_message(tmp_path):
    random, outcomes = np.random.default_rng(0), set()
    values = [
        "0",
        "-1",
        "0.5",
        "1e7",
        "1e-300",
        "inf",
        "true",
        '""',
        "[]",
        "[0]",
        "[[1]]",
        "[1, 0]",
        "{}",
        "2020-01-01",
    ]
    for _ in range(400):
        lines = RIG.strip().splitlines()
        for i in random.integers(len(lines), size=2):
            lines[i] = lines[i].partition("=")[0] + "= " + random.choice(values) if "=" in lines[i] else ""
        try:
            assert all(
                np.isfinite(camera.intrinsics).all() for camera in rig_of(tmp_path / "rig.toml", "\n".join(lines))
            )
            outcomes.add("read")
        except InputError as error:
            assert "rig.toml" in str(error)
            outcomes.add("refused")
    assert outcomes == {"read", "refused"}


def test_a_sensor_log_ties_files_and_poses_to_a_scenes_steps(tmp_path):
    log = write_sensor_log(tmp_path / "a log", steps=280)
    sensors, (first, second, other, *_) = load_sensor_log(log), driving.load_scenes(log, other_egos=True)
    (camera,) = load_rig(log)
    assert sensors.cameras == (camera,) and load_rig(log / "calibration") == [camera] and not camera.distortion
    np.testing.assert_allclose(camera.project([11.6, -1, 0.72]), [91, 69, 10])
    assert sensors.times_of(second)[0] == FIRST_STAMP + 15_000_000_000 and sensors.times_of(other) is None
    times = sensors.times_of(first)
    assert sensors.image_at(CAMERA, times[25]).stem == str(times[25] + 12_000_000)
    assert sensors.image_at(CAMERA, times[26]) is None and sensors.image_at("other", times[0]) is None
    np.testing.assert_allclose(sensors.poses_at([times[20] + 50_000_000])[0, :3, 3], [10.25, 0, 20])


def test_missing_calibration_is_named(tmp_path):
    log = write_sensor_log(tmp_path / "log", photographed=())
    (log / "calibration" / "intrinsics.feather").unlink()
    for rig, message in (
        (log, r"no intrinsics\.feather"),
        (log / "map", "no calibration folder"),
        ("frnt", "front, surr"),
    ):
        with pytest.raises(InputError, match=message):
            load_rig(rig)
    with pytest.raises(InputError, match="no sensor log"):
        load_sensor_log(log / "map")


def test_real_rigs_look_all_round_and_can_be_drawn(data, demo):
    for log, count in (
        (next(data.glob("av2/sensor/val/7fab*")), 9),
        (next(data.glob("nuplan/data/cache/val/*.db")), 8),
    ):
        rig = load_rig(log)
        assert len(rig) == count and all(1.4 < camera.z < 2.0 and abs(camera.pitch) < 0.1 for camera in rig)
        assert np.diff(np.sort([camera.yaw for camera in rig])).max() < 1.3
        for image in (
            driving.Rasterizer([camera.resized(96) for camera in rig], palette="natural").draw(demo[0]).values()
        ):
            assert image[0].mean() > 150 > image[-1].mean(), "sky above, and road below"
