"""The version of our own part of a benchmark: hazards, time limits, and how Driving Score applies to logs."""

from driving.support.errors import InputError

SUITE_VERSION = 2


def require_suite_version(version: int) -> None:
    if version not in range(1, SUITE_VERSION + 1):
        raise InputError(f"--suite-version must be from 1 to {SUITE_VERSION}, not {version}")
