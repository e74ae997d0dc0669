"""Draw docs/recovery.png from a generated scene: the logged view, a shifted view, and the recovery.

python docs/draw_recovery.py docs/recovery.png
"""

import io
import sys
import tempfile

import numpy as np
import pyarrow.parquet as pq
from PIL import Image, ImageDraw, ImageFont

import driving
from driving.augment.sheet import plan_view
from driving.geometry.poses import to_local

SCENE, STEPS = "demo-0-005", range(40, 56)
SIZE, CAPTION, GAP = (400, 234), 26, 6


def view_of(row):
    """It was drawn at twice the size, to smooth its edges."""
    return Image.open(io.BytesIO(row["image_front"][-1]["bytes"])).reduce(2)


def main(path):
    camera = driving.Camera("front", 2 * SIZE[0], 2 * SIZE[1], fov=1.2)
    (scene,) = driving.load_scenes("demo", only=SCENE)
    with tempfile.TemporaryDirectory() as folder:
        mix = {"logged": 1, "recovery": 6}
        driving.augment_scenes([scene], folder, mix=mix, density=70, cameras=[camera], palette="natural")
        rows = pq.read_table(folder, filters=[("step", "in", STEPS)]).to_pylist()
    # The start that is furthest off, and still heading away.
    shifted = max(rows, key=lambda row: row["perturbation"]["left"] + 4 * row["perturbation"]["yaw"])
    logged = next(row for row in rows if row["kind"] == "logged" and row["step"] == shifted["step"])
    left, yaw = shifted["perturbation"]["left"], np.degrees(shifted["perturbation"]["yaw"])
    path_now = to_local(scene.ego[:, :3], np.array(shifted["state"]))
    panels = {
        "Logged view": view_of(logged),
        f"Shifted {left:.1f} m and {yaw:.0f}° to the left": view_of(shifted),
        "Recovery (green) to the logged path (dotted)": plan_view(shifted, SIZE, 7.0, path_now),
    }
    picture = Image.new("RGB", (len(panels) * (SIZE[0] + GAP) - GAP, SIZE[1] + CAPTION), "white")
    for n, (caption, panel) in enumerate(panels.items()):
        picture.paste(panel, (n * (SIZE[0] + GAP), CAPTION))
        ImageDraw.Draw(picture).text((n * (SIZE[0] + GAP) + 2, 4), caption, "black", ImageFont.load_default(15))
    picture.save(path, optimize=True)


if __name__ == "__main__":
    main(sys.argv[1])
