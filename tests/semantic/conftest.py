import pytest

from tests.semantic.stand_ins import write_tiny_model


@pytest.fixture(scope="session")
def tiny_siglip(tmp_path_factory):
    return write_tiny_model(tmp_path_factory.mktemp("tiny siglip"), "Siglip")
