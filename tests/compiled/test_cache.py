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


AT_ONCE = """
import pathlib, sys, time
from driving.compiled import cache
from toy.top import answer

save = cache.KernelCache.save_overload

def save_when_the_other_waits(*arguments):
    pathlib.Path("compiling").touch()
    while not pathlib.Path("waiting").exists():
        time.sleep(0.01)
    print("compiled", end=" ")
    save(*arguments)

cache.KernelCache.save_overload = save_when_the_other_waits
while sys.argv[1] == "second" and not pathlib.Path("compiling").exists():
    time.sleep(0.01)
cache.work_while_waiting.append(pathlib.Path("waiting").touch)
print(answer(2))
"""


def test_of_two_processes_one_compiles_and_the_other_does_other_work(tmp_path):
    (tmp_path / "toy").mkdir()
    for name, source in {"__init__": "", "top": KERNEL, "middle": MIDDLE, "constants": "FACTOR = 3"}.items():
        (tmp_path / "toy" / f"{name}.py").write_text(source)
    options = {"cwd": tmp_path, "env": {**os.environ, "DRIVING_HOME": str(tmp_path)}, "stdout": subprocess.PIPE}
    both = [subprocess.Popen([sys.executable, "-c", AT_ONCE, name], **options) for name in ("first", "second")]
    try:
        assert [process.communicate(timeout=100)[0].strip() for process in both] == [b"compiled 6", b"6"]
    finally:
        for process in both:
            process.kill()
