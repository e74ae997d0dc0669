"""The rasterizer, splats and `--gpus` on a GPU, each with its speed. `make test-gpu` runs them."""

import time

import pytest
from rasterizer import batch_ms

import driving
from tests.gpu.test_training_paths import DEVICE
from tests.splats.logs import write_rendered_log

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("view", [driving.Camera("front", 512, 256), driving.BirdsEye("top")], ids=["camera", "above"])
def test_the_rasterizer_draws_a_batch(demo, view):
    print(f"\n{view.name} on {DEVICE}: {batch_ms(demo, view, 3, 64, DEVICE, 2):.3f} ms a picture")
    here, there = (driving.Rasterizer(view, device=one).draw(demo[0], 30)[view.name] for one in ("cpu", DEVICE))
    assert here.any() and (here == there).mean() > 0.999


def test_a_splat_is_fitted(tmp_path):
    log, began = write_rendered_log(tmp_path / "log"), time.perf_counter()
    options = {"hold_out": [30], "steps": 250, "settings": {"gaussians": 12_000}, "progress": False}
    figures = driving.fit_splat(log, tmp_path / "splat", device=DEVICE, **options)
    print(f"\nsplat fit on {DEVICE}: 250 steps in {time.perf_counter() - began:.1f} s")
    assert figures["held_out"]["psnr"] > 24


def test_a_benchmarks_worker_gets_the_gpu(tmp_path):
    gpus = {} if DEVICE == "cpu" else {"gpus": [0]}
    results = driving.bench("hazards", "learned", limit=4, out=tmp_path, workers=1, progress=False, **gpus)
    assert results["counts"]["ok"] == 4 and results["summary"]["driving_score"] > 70
