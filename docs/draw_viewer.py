"""Draw docs/viewer.png: the viewer at a crash in a generated scene. It needs playwright and Chromium.

python docs/draw_viewer.py docs/viewer.png
"""

import io
import os
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image
from playwright.sync_api import sync_playwright

import driving

SCENE, CAUSE = "demo-0-012", "contact with a vehicle"


class RouteFollower:
    """It keeps to its route at 9 m/s, whatever is in the way."""

    cameras, palette = (driving.Camera("front", 640, 360, fov=1.4),), "natural"

    def plan(self, observation):
        return observation.route_ahead(9.0 * 0.5 * np.arange(1, 9))


def main(path):
    driving.bench("demo", RouteFollower, limit=16, out="runs/follower")
    with driving.view("runs/follower", browser=False) as viewer, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1400, "height": 860}, color_scheme="dark")
        page.goto(f"{viewer.url}#scene={SCENE}")
        page.locator(".event-list button", has_text=CAUSE).first.click()
        page.wait_for_timeout(1500)  # for the camera's picture
        picture = Image.open(io.BytesIO(page.screenshot())).convert("RGB")
    picture.quantize(256, Image.Quantize.MAXCOVERAGE, kmeans=3, dither=Image.Dither.NONE).save(path, optimize=True)


if __name__ == "__main__":
    target = Path(sys.argv[1]).absolute()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        main(target)
