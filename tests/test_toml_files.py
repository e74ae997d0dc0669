import pytest

from driving import InputError
from driving.support.toml_files import read_toml

KEY, QUOTED = ".".join("a" * 20_000), " . ".join(['"=,#"'] * 20_000)
TRICKY = [r'"\""', r"'\'", '"""a""""', "'''a\n''''", r'"""\""" """', '""', "''"]


def read(tmp_path, content):
    (tmp_path / "a.toml").write_bytes(content.encode() if isinstance(content, str) else content)
    return read_toml(tmp_path / "a.toml")


@pytest.mark.parametrize("key", [KEY, QUOTED], ids=["bare", "quoted"])
@pytest.mark.parametrize("place", ["{} = 1", "[{}]", "[[{}]]", "b = {{ {} = 1 }}"])
def test_a_long_key_is_refused_wherever_it_stands(tmp_path, key, place):
    with pytest.raises(InputError, match="more than 16 parts"):
        read(tmp_path, place.format(key))


@pytest.mark.parametrize("text", TRICKY)
def test_no_string_hides_a_long_key(tmp_path, text):
    assert read(tmp_path, f"b = {{ c = {text}, d.e = 1 }}")["b"]["d"] == {"e": 1}
    with pytest.raises(InputError, match="more than 16 parts"):
        read(tmp_path, f"b = {{ c = {text}, {KEY} = 1 }}")


@pytest.mark.parametrize("opening", ["[", "{a="])
def test_deep_nesting_is_refused(tmp_path, opening):
    with pytest.raises(InputError, match="more than 32 deep"):
        read(tmp_path, "b = " + opening * 100_000)


def test_dots_and_brackets_in_values_and_comments_are_no_keys(tmp_path):
    noise = ".[" * 40
    content = f'# {noise}\na = \'{noise}\'\nb = """\n{noise}"""\nc = {[[0.5]] * 40}\n'
    assert read(tmp_path, content) == {"a": noise, "b": noise, "c": [[0.5]] * 40}


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_a_file_is_utf_8_with_any_line_ends(tmp_path, end):
    content = f'a = "é"{end}b = 1{end}'
    assert read(tmp_path, content) == read(tmp_path, content.encode("utf-8-sig")) == {"a": "é", "b": 1}
    with pytest.raises(InputError, match="save it as UTF-8"):
        read(tmp_path, content.encode("utf-16"))
