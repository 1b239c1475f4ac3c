import hashlib
import json
import struct
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

from quantcli import Config, InputError
from quantcli.calibration.qcal import MAGIC, is_qcal, read_qcal, write_qcal
from quantcli.calibration.ranges import METHODS
from quantcli.report.describe import describe_tensors
from tests.calibration.builders import assert_same, random_statistics

FORMAT_1 = Path(__file__).with_name("format1.qcal")
CONTENT = FORMAT_1.read_bytes()
LENGTH = struct.unpack_from("<Q", CONTENT, 12)[0]
HEADER, ARRAYS = CONTENT[20 : 20 + LENGTH], CONTENT[20 + LENGTH : -32]
ODD_VALUES = [None, True, -1, 0, 1, 2**40, 2**70, 0.5, float("nan"), "", "x", [], [[]], {}, {"": 1}]


@pytest.fixture
def read(tmp_path):
    def from_bytes(content):
        path = tmp_path / "s.qcal"
        path.unlink(missing_ok=True)
        path.write_bytes(content)
        return read_qcal(path)

    return from_bytes


def forged(header=HEADER, arrays=ARRAYS, version=1, length=None):
    """A file with a valid checksum, laid out as docs/qcal.md says."""
    body = MAGIC + struct.pack("<IQ", version, length or len(header)) + header + arrays
    return body + hashlib.sha256(body).digest()


def is_refused(read, content):
    """A file that is not refused must be fit for every use."""
    try:
        statistics = read(content)
    except InputError as error:
        assert "s.qcal" in str(error)
        return True
    for method in METHODS:
        tensors = describe_tensors((statistics + statistics).tensors, Config(method=method))
        assert json.dumps(tensors, allow_nan=False)
    return False


def places(value):
    """Each container in a JSON value, with each of its keys."""
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


def test_format_1_keeps_opening():
    statistics = read_qcal(FORMAT_1)
    x, y = statistics.tensors["x"], statistics.tensors["y"]
    assert (statistics.fingerprint, statistics.random) == ("model", False)
    assert statistics.batches == ((0, "first"), (2, "third"))
    assert statistics.shapes == {"x": {"1x2": 1, "2x2": 1}}
    assert statistics.feature_maps == {"x"}
    assert x.extremes.tolist() == [[0, -2, 4], [2, 1, 8]]
    assert (x.channels.low.tolist(), x.channels.high.tolist()) == ([1, -2], [8, 4])
    assert (x.channels.total.tolist(), x.channels.squares.tolist()) == ([10, 3], [66, 21])
    assert x.histogram.keys.tolist() == [0x3F80, 0x4080, 0x4100, 0xC000]
    assert x.histogram.counts.tolist() == [3, 1, 1, 1]
    assert (y.span, y.count, y.non_finite, y.channels) == ((0.5, 0.5), 1, 1, None)
    assert forged() == CONTENT


@pytest.mark.parametrize("seed", range(20))
def test_round_trip(seed, tmp_path):
    statistics, first, second = (
        random_statistics(seed, range(seed % 5)),
        tmp_path / "a",
        tmp_path / "b",
    )
    write_qcal(statistics, first)
    assert_same(read_qcal(first), statistics, sums=0)
    write_qcal(read_qcal(first), second)
    assert first.read_bytes() == second.read_bytes()
    assert is_qcal(first)


def test_every_truncation_is_refused(read):
    assert all(is_refused(read, CONTENT[:length]) for length in range(len(CONTENT)))


def test_a_flipped_bit_anywhere_is_refused(read):
    for place, bit in enumerate(np.random.default_rng(0).integers(8, size=len(CONTENT))):
        content = bytearray(CONTENT)
        content[place] ^= 1 << bit
        assert is_refused(read, content)


def test_a_forged_header_is_refused_or_harmless(read):
    header, refused = json.loads(HEADER), []
    for container, key in list(places(header)):
        original = container[key]
        for container[key] in ODD_VALUES:
            refused.append(is_refused(read, forged(json.dumps(header).encode())))
        container[key] = original
    assert 0.5 < np.mean(refused) < 1


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 1e300, -1.0, 0.0])
def test_forged_arrays_are_refused_or_harmless(read, value):
    word = struct.pack("<d", value)
    refused = [
        is_refused(read, forged(arrays=ARRAYS[:place] + word + ARRAYS[place + 8 :]))
        for place in range(0, len(ARRAYS) - 7, 4)
    ]
    assert any(refused)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"PK\x03\x04" * 20, "not a .qcal file"),
        (b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        (forged(version=2), "Upgrade quantcli"),
        (forged(length=2**63), "damaged"),
        (forged(arrays=ARRAYS + b"\0"), "damaged"),
        (forged(b"[" * 100_000), "damaged"),
        (forged(b"[]"), "damaged"),
        (forged(b"\xff\xfe\xfd"), "damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_error_gives_the_cause(read, content, cause):
    with pytest.raises(InputError, match=cause):
        read(content)


def test_another_kind_of_file_is_refused_by_its_first_bytes(tmp_path):
    with (path := tmp_path / "large.qcal").open("wb") as file:
        file.truncate(2**26)
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=r"is not a \.qcal file"):
            read_qcal(path)
        assert tracemalloc.get_traced_memory()[1] < 2**20
    finally:
        tracemalloc.stop()
