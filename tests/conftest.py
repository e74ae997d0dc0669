import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import driving


def pytest_configure():
    """A shell's background job ignores Ctrl-C, and so would the commands that tests interrupt."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_sessionfinish(session):
    """With DRIVING_TEST_NO_SKIPS set, as in CI, a skipped test fails the run."""
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if os.environ.get("DRIVING_TEST_NO_SKIPS") and reporter.stats.get("skipped"):
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


@pytest.fixture(scope="session")
def data():
    folder = os.environ.get("DRIVING_TEST_DATA")
    if not folder:
        pytest.skip("DRIVING_TEST_DATA is not set")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def demo():
    return driving.load_scenes("demo", limit=4)


@pytest.fixture
def without_navsim_data(tmp_path, monkeypatch):
    """In an empty folder, and without the variables that lead to NAVSIM's data."""
    monkeypatch.chdir(tmp_path)
    for name in ("OPENSCENE_DATA_ROOT", "NUPLAN_MAPS_ROOT"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def serve():
    """Starts an OpenAI-compatible endpoint on loopback, from a function of a request's number."""
    from tests.semantic.stand_ins import endpoint  # the golden cases also run where `tests` cannot be imported

    servers = []

    def start(answer):
        servers.append(endpoint(answer))
        return servers[-1]

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


@pytest.fixture
def cli(tmp_path):
    """Runs the command in an empty folder."""

    def run(*arguments, **options):
        command = [sys.executable, "-m", "driving", *map(str, arguments)]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300, **options)

    return run
