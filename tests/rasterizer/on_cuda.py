"""Compiles the CUDA kernels, or compares them with the CPU. A script, since numba picks its simulator on import."""

import json
import sys
from dataclasses import replace

import numpy as np

import driving
from driving.rasterizer import cuda_kernels, gpu
from driving.scene.camera import BirdsEye
from driving.simulators.views import Views
from tests.builders import mover, straight_scene


def compare(size):
    signals = driving.Signals([1], [[driving.SignalState.RED]])
    # From above, the crowd makes more shapes than a block sifts at once.
    crowd = [mover(x, y) for x in np.linspace(40.1, 59.3, 28) for y in np.linspace(-10.2, -5.1, 5)]
    agents, kinds = [mover(48, 2.2, vx=3), mover(55, -2), mover(52, 0.5), *crowd], [0, 1, 3] + [1] * len(crowd)
    near = straight_scene(agents, kinds, signals=signals)
    scenes = [driving.load_scenes("demo", limit=1)[0], replace(near, start=65, steps=50)]
    simulator, shares = driving.VectorSimulator(scenes, record=False), {}
    camera = driving.Camera("plain", 2 * size - 3, size - 1, fov=1.2)

    def both(view, **options):
        return [driving.Rasterizer(view, device=device, **options) for device in ("cpu", "cuda")]

    def record(name, expected, found, axis):
        same = np.isclose(expected, found, rtol=1e-4, atol=0)
        shares[name] = float((same if axis is None else same.all(axis)).mean())
        assert len(np.unique(expected)) > 2, name

    on_cpu, on_gpu = both(replace(camera, distortion=(-0.3, 0.1)), palette="natural")
    pictures = on_cpu.draw_layers(scenes[1])["plain"], on_gpu.draw_layers(scenes[1])["plain"]
    for name, expected, found in zip(pictures[0]._fields, *pictures):
        record(name, expected, found.copy_to_host(), -1 if name == "image" else None)
    # The second scenery outgrows the room on the device, and the batch takes two launches.
    gpu._LIST_BYTES = 1
    on_cpu, on_gpu = both(camera)
    record("rap", Views(simulator, on_cpu).draw()["plain"], Views(simulator, on_gpu).draw()["plain"].copy_to_host(), -1)
    gpu._LIST_BYTES = 1 << 28
    # At these scales the edges of the straight road's lines fall on pixel centres.
    above = BirdsEye("above", size | 1, size + 3, 4 / 3 * round(size / 32))
    expected = Views(simulator, both(above)[0]).draw()["above"]
    out = {"above": gpu.empty(expected.shape, np.uint8)}
    assert Views(simulator, driving.Rasterizer(above)).draw(out=out)["above"] is out["above"]
    record("above", expected, out["above"].copy_to_host(), -1)
    on_cpu, on_gpu = both(replace(above, channels=True))
    out = {"above": np.zeros(on_cpu.shapes["above"], np.uint8)}
    on_gpu.draw(scenes[1], out=out)
    record("channels", on_cpu.draw(scenes[1])["above"], out["above"], 0)
    return shares


def compile_all():
    """For the types that the back end really passes, with numpy's arrays in place of the device's."""
    from types import SimpleNamespace

    import numba
    import numba.cuda.dispatcher

    numba.cuda.dispatcher.get_current_device = lambda: SimpleNamespace(compute_capability=(7, 5))
    sizes = {}

    class Compiler:
        def __init__(self, kernel):
            self.function = kernel.py_func

        def __getitem__(self, grid):
            return self

        def __call__(self, *arguments):
            if self.function.__name__ not in sizes:
                ptx, _ = numba.cuda.compile_ptx(self.function, tuple(map(numba.typeof, arguments)), cc=(7, 5))
                sizes[self.function.__name__] = len(ptx) if "st.global" in ptx or "st.u8" in ptx else 0

    from driving.rasterizer.frames import frames_of
    from driving.rasterizer.lenses import lens_of

    for name in ("list_shapes", "draw_cameras", "draw_above"):
        setattr(cuda_kernels, name, Compiler(getattr(cuda_kernels, name)))
    gpu.cuda = SimpleNamespace(device_array=np.zeros, to_device=np.array)
    frames, shelf = frames_of(straight_scene(), None, None, None)[0], gpu._Shelf()
    for view in (driving.Camera("front", 8, 8), BirdsEye("above", 8, 8)):
        lens = lens_of(view, "rap")
        shelf.optics[lens] = gpu._optics(lens, 8, 8)
        inputs = [np.zeros((1, 4), np.int64), np.zeros((1, 1)), frames.agents, frames.signals]
        gpu._launch(lens, shelf, 1, inputs, [np.zeros((1, 8, 8, 3), np.uint8)])
    return sizes


if __name__ == "__main__":
    print(json.dumps(compile_all() if sys.argv[1] == "compile" else compare(int(sys.argv[1]))))
