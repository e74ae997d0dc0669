import pytest

from driving import InputError
from driving.leaderboards.keys import read_secret


def test_a_secret_is_utf_8_with_any_mark_and_line_end(tmp_path):
    path = tmp_path / "token"
    for content in ("clé\n".encode(), "clé\r\n".encode("utf-8-sig")):
        path.write_bytes(content)
        assert read_secret(path, "--token-file") == "clé"
    path.write_bytes("clé".encode("utf-16"))
    with pytest.raises(InputError, match="Save it as UTF-8, or check --token-file"):
        read_secret(path, "--token-file")
