import pytest

import driving


@pytest.fixture(scope="session")
def made(tmp_path_factory):
    """A dataset of two logged scenes and one that the expert drives: its folder and its counts."""
    folder = tmp_path_factory.mktemp("augment") / "My Data"
    only = "demo-0-000,demo-0-001,train-0-002-*"
    return folder, driving.augment_scenes(["demo", "train"], folder, only=only, density=10, validation=0.5, workers=1)
