import collections
import pickle

import numpy as np
import pytest

from driving import InputError
from driving.logs import pickles
from driving.logs.pickles import read_pickle, unpickle


class Call:
    def __init__(self, *reduced):
        self.reduced = reduced

    def __reduce__(self):
        return self.reduced


def random_value(rng, depth=0):
    choice = rng.integers(9 if depth < 3 else 5)
    if choice < 2:
        array = rng.normal(0, 50, rng.integers(0, 4, rng.integers(4)))
        array = np.asarray(array).astype(rng.choice(["f8", ">f4", "i8", "i1", "?", "U7", "O"]))
        return array.T if choice else array
    if choice < 5:
        return [None, True, -(2**70), 1.5, "straße", b"", b"\xff", np.float32(2), np.str_("a"), {1, 2}][
            rng.integers(10)
        ]
    items = [random_value(rng, depth + 1) for _ in range(rng.integers(5))]
    return dict(enumerate(items)) if choice < 7 else items if choice < 8 else tuple(items)


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_plain_data_comes_back_as_from_pickle_itself(protocol):
    rng = np.random.default_rng(protocol)
    for _ in range(300):
        content = pickle.dumps(random_value(rng), protocol)
        assert repr(unpickle(content, "file")) == repr(pickle.loads(content))


def test_either_numpy_and_the_dicts_of_collections():
    content = pickle.dumps([np.arange(3), collections.defaultdict(int, a=1), collections.OrderedDict(b=2)], 2)
    for old, new in ((b"numpy._core", b"numpy.core"), (b"numpy.core", b"numpy._core")):
        array, *dicts = unpickle(content.replace(old, new), "file")
        assert array.tolist() == [0, 1, 2] and dicts == [{"a": 1}, {"b": 2}]


@pytest.mark.parametrize("protocol", [0, 2, 5])
def test_a_name_outside_the_list_is_refused_and_not_run(tmp_path, protocol):
    path, trace = tmp_path / "sd_1.pkl", tmp_path / "trace"
    path.write_bytes(pickle.dumps({"a": np.ones(2), "b": Call(open, (str(trace), "w"))}, protocol))
    with pytest.raises(InputError, match=r"sd_1\.pkl is refused: the pickle names '_?io\.open'"):
        read_pickle(path)
    assert not trace.exists()
    pickle.loads(path.read_bytes())["b"].close()
    assert trace.exists(), "pickle itself does run it"


def test_a_refused_module_is_not_imported(tmp_path, monkeypatch):
    (tmp_path / "loud.py").write_text("raise SystemExit")
    monkeypatch.syspath_prepend(tmp_path)
    for name in ("loud.anything", "numpy.load", "builtins.eval", "builtins.getattr"):
        with pytest.raises(InputError, match=f"names '{name}'"):
            unpickle(b"c%s\n." % name.replace(".", "\n").encode(), "file")


def test_stand_ins():
    class Record:
        pass

    content = b"\x80\x02cabsent\nThing\n)\x81}X\x01\0\0\0xK\x07sb."
    assert unpickle(content, "file", {"absent.Thing": Record}).x == 7
    with pytest.raises(InputError, match="changes a class"):
        unpickle(b"\x80\x02cabsent\nThing\nN}X\x01\0\0\0xK\x07s\x86b.", "file", {"absent.Thing": Record})
    assert not hasattr(Record, "x")


def test_arrays_cannot_point_outside_their_values():
    rebuild, arguments, _ = np.zeros(1).__reduce__()
    for values in (
        Call(rebuild, arguments, (1, (10**9,), np.dtype("O"), False, [1])),
        Call(rebuild, arguments, (1, (8,), np.dtype("O"), False, b"12345678")),
        np.zeros(2, [("pointer", "O")]),
    ):
        with pytest.raises(InputError, match="damaged"):
            unpickle(pickle.dumps(values), "file")
    assert unpickle(pickle.dumps(Call(np.ndarray, ((1,), "O", b"12345678"))), "file").size == 0


def test_limits(tmp_path, monkeypatch):
    assert unpickle(b"\x80\x04Nr\xff\xff\xff\xff.", "file") is None, "a huge index takes no memory"
    with pytest.raises(InputError, match="ends early"):
        unpickle(b"\x80\x05\x96" + (1 << 40).to_bytes(8, "little") + b".", "file")
    with pytest.raises(InputError, match="nested over 100 deep"):
        unpickle(b"\x80\x04}N" + b"\x85" * 101 + b"Ns.", "file")
    monkeypatch.setattr(pickles, "MAX_BYTES", 10)
    (tmp_path / "large.pkl").write_bytes(pickle.dumps("eleven bytes"))
    with pytest.raises(InputError, match=r"large\.pkl is larger than"):
        read_pickle(tmp_path / "large.pkl")


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_damaged_pickles_are_named_or_read():
    rng, refused = np.random.default_rng(0), 0
    for _ in range(1500):
        content = bytearray(pickle.dumps([random_value(rng) for _ in range(3)], int(rng.integers(2, 6))))
        at = rng.integers(len(content))
        with pytest.raises(InputError, match="the file is truncated"):
            unpickle(bytes(content[:at]), "the file")
        content[at] ^= 1 + int(rng.integers(255))
        try:
            unpickle(bytes(content), "the file")
        except InputError as error:
            assert str(error).startswith("the file is")
            refused += 1
    assert refused > 500
