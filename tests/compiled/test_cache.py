import os
import subprocess
import sys

KERNEL = """
from driving.compiled.jit import kernel
from toy.middle import scaled

@kernel
def answer(x):
    return scaled(x)
"""
MIDDLE = """
from driving.compiled.jit import helper
from toy import constants

@helper
def scaled(x):
    return constants.FACTOR * x
"""
RUN = """
from driving.compiled.cache import compile_listeners
from toy.top import answer
compile_listeners.append(lambda name: print("compiled", end=" "))
print(answer(2))
"""


def run(folder, home):
    environment = {**os.environ, "DRIVING_HOME": str(home)}
    command = [sys.executable, "-B", "-c", RUN]
    return subprocess.run(
        command, cwd=folder, env=environment, capture_output=True, text=True, check=True
    ).stdout.strip()


def test_cache_follows_indirect_sources_and_survives_damage(tmp_path):
    toy, home = tmp_path / "toy", tmp_path / "home"
    toy.mkdir()
    for name, source in {"__init__": "", "top": KERNEL, "middle": MIDDLE, "constants": "FACTOR = 3"}.items():
        (toy / f"{name}.py").write_text(source)
    assert run(tmp_path, home) == "compiled 6"
    assert run(tmp_path, home) == "6"
    (toy / "constants.py").write_text("FACTOR = 5")
    assert run(tmp_path, home) == "compiled 10"
    for file in home.rglob("*.bin"):
        file.write_bytes(file.read_bytes()[:-9])
    assert run(tmp_path, home) == "compiled 10"
    assert len(list(toy.iterdir())) == 4, "nothing is written beside the sources"
    assert run(tmp_path, toy / "top.py" / "unwritable") == "compiled 10"
