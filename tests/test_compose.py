"""The compose file, as docker-compose reads it. With no Docker engine, local processes stand in for containers."""

import contextlib
import json
import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
import typer

from driving.cli.main import app
from tests.leaderboards.serving import get

ROOT = Path(__file__).parents[1]
OUTER = {key: value for key, value in os.environ.items() if not key.startswith(("DRIVING_", "COMPOSE_", "POSTGRES_"))}

pytestmark = pytest.mark.system


@pytest.fixture
def services(tmp_path):
    """Reads a copy of the file, with these profiles and variables."""
    program = shutil.which("docker-compose") or pytest.skip("docker-compose is not on the PATH")
    shutil.copy(ROOT / "docker-compose.yml", tmp_path)
    shutil.copytree(ROOT / "examples", tmp_path / "examples")

    def read(profiles="", **variables):
        environment = {**OUTER, "COMPOSE_PROFILES": profiles, **variables}
        command = [program, "config", "--format", "json"]
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert (done.returncode, done.stderr) == (0, "")
        return json.loads(done.stdout)["services"]

    return read


def test_every_profile_is_valid_unprivileged_and_on_loopback(services):
    assert set(services()) == {"prepare", "database", "leaderboard", "benchmark"}
    for profile in ("", "carla", "gpu", "ray"):
        found = services(profile)
        built = {service["image"] for service in found.values() if "build" in service}
        for name, service in found.items():
            assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", [])), name
            assert "healthcheck" in service or "restart" not in service, name
            if service["image"].startswith("driving"):
                assert service["image"] in built and (service["user"] == "1000:1000" or name == "prepare"), name
            if (service["command"] or [""])[0] == "driving":
                assert_parses(service["command"][1:])


def assert_parses(arguments):
    command = typer.main.get_command(app)
    while hasattr(command, "commands"):
        command, arguments = command.commands[arguments[0]], arguments[1:]
    command.make_context("driving", arguments)


def test_variables_choose_the_planner_and_the_data(services, tmp_path):
    mine = {"DRIVING_PROJECT": str(tmp_path / "my code"), "DRIVING_DATA": str(tmp_path / "my logs")}
    mine |= {"DRIVING_PLANNER": "my planner.py:Mine", "DRIVING_SCENES": "/data/val logs", "DRIVING_NAME": "second try"}
    benchmark = services(**mine, DRIVING_FLAGS="--limit 3")["benchmark"]
    assert benchmark["command"][2:7] == ["my planner.py:Mine", "--suite", "/data/val logs", "--name", "second try"]
    assert benchmark["command"][-2:] == ["--limit", "3"]
    mounts = {volume["target"]: volume["source"] for volume in benchmark["volumes"]}
    assert (mounts["/project"], mounts["/data"]) == (mine["DRIVING_PROJECT"], mine["DRIVING_DATA"])


def test_variables_choose_carlas_image_and_client(services):
    found = services("carla", DRIVING_CARLA_IMAGE="my/carla:all-towns", DRIVING_CARLA_VERSION="0.9.15")
    assert found["carla"]["image"] == "my/carla:all-towns"
    assert found["carla-benchmark"]["build"]["args"] == {"EXTRAS": "carla", "PYTHON": "3.10", "PINS": "carla==0.9.15"}
    assert services("carla")["carla"]["image"] == "carlasim/carla:0.9.16"


class Containers:
    """Runs services from the wheel. Mounts become folders, and hosts and ports become free ones on loopback."""

    def __init__(self, folder, stack):
        self.folder, self.stack, self.site = folder, stack, folder / "site"
        with socket.create_server(("127.0.0.1", 0)) as spare:
            self.port = str(spare.getsockname()[1])
        self.addresses = {"0.0.0.0": "127.0.0.1", "8000": self.port, "/opt/prepare.py": str(ROOT / "docker/prepare.py")}

    def build(self):
        """From what the Dockerfile copies, and with its own commands for compiling."""
        recipe, source = (ROOT / "Dockerfile").read_text(), self.folder / "source"
        source.mkdir()
        for line in re.findall(r"^COPY (?!--from|docker/)(.*) \S+$", recipe, re.MULTILINE):
            for name in line.split():
                (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, source / name)
        subprocess.run([sys.executable, "-m", "build", "--wheel", "--no-isolation", source], check=True)
        install = ["install", "--no-deps", "--no-index", "--target", self.site, *source.glob("dist/*.whl")]
        subprocess.run([sys.executable, "-m", "pip", *install], check=True)
        image = {"environment": {"DRIVING_HOME": str(self.folder / "home")}}
        probe = ["python", "-c", "import driving; print(driving.__file__)"]
        assert subprocess.check_output(**self.process(image, probe), text=True).startswith(str(self.site))
        for line in re.findall(r"^RUN (driving .*)", recipe, re.MULTILINE):
            subprocess.run(**self.process(image, shlex.split(line)), check=True)

    def process(self, service, command):
        mounts = {volume["target"]: self.folder / volume["source"] for volume in service.get("volumes", [])}
        for mount in mounts.values():
            mount.mkdir(exist_ok=True)
        local = {**self.addresses, **{target: str(mount) for target, mount in mounts.items()}}
        pattern = re.compile(rf"(?<![\w/.-])({'|'.join(map(re.escape, sorted(local, key=len, reverse=True)))})(?!\w)")

        def here(text):
            return pattern.sub(lambda found: local[found[0]], text)

        programs = [self.site / "bin", Path(sys.executable).parent, OUTER["PATH"]]
        environment = {**OUTER, "PYTHONPATH": str(self.site), "PATH": os.pathsep.join(map(str, programs))}
        environment |= {key: here(value) for key, value in service.get("environment", {}).items()}
        folder = here(service.get("working_dir", str(self.folder)))
        return {"args": [here(word) for word in command], "env": environment, "cwd": folder}

    def run(self, service):
        subprocess.run(**self.process(service, service["command"]), check=True, timeout=900)

    def start_database(self, service):
        url = subprocess.check_output(**self.process(service, [str(ROOT / ".ci/postgres"), "start"]), text=True).strip()
        self.stack.callback(subprocess.run, [ROOT / ".ci/postgres", "stop", url], check=True)
        port = re.findall(r":(\d+)/", url)[0]
        self.addresses |= {"database:5432": f"127.0.0.1:{port}", "5432": port}
        self.await_health(service)

    def start(self, service):
        running = self.stack.enter_context(subprocess.Popen(**self.process(service, service["command"])))
        self.stack.callback(running.terminate)
        self.await_health(service)

    def await_health(self, service):
        check = service["healthcheck"]
        for _ in range(check["retries"]):
            if subprocess.run(**self.process(service, check["test"][1:]), capture_output=True).returncode == 0:
                return
            time.sleep(float(check["interval"].rstrip("s")))
        pytest.fail(f"never healthy: {check['test']}")


def test_the_default_services_put_a_benchmark_on_the_page(services, tmp_path):
    shutil.which("pg_isready") or pytest.skip("PostgreSQL is not installed")
    found = services(DRIVING_USER=f"{os.getuid()}:{os.getgid()}")
    order = ["prepare", "database", "leaderboard", "benchmark"]
    assert [list(found[name].get("depends_on", [])) for name in order] == [[], *([name] for name in order[:-1])]
    with contextlib.ExitStack() as stack:
        containers = Containers(tmp_path, stack)
        containers.build()
        containers.run(found["prepare"])
        containers.start_database(found["database"])
        containers.start(found["leaderboard"])
        for _ in range(2):  # as `docker compose up` does on another day
            containers.run(found["prepare"])
            containers.run(found["benchmark"])
        url = f"http://127.0.0.1:{containers.port}"
        (board,) = get(f"{url}/api/boards").json()["boards"]
        (entry,) = [entry for entry in board["entries"] if entry["origin"] != "baseline"]
        assert f'href="/entries/{entry["id"]}"><bdi>example<' in get(url).text
    results = json.loads((tmp_path / "results/example/results.json").read_text())
    assert entry["scores"] == results["summary"] and results["summary"]["cls"] > 0
    assert (tmp_path / "results/example/report.html").exists() and not list(tmp_path.rglob("leaderboard.db"))
