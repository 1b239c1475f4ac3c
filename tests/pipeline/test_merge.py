from itertools import permutations

import pytest

from quantcli import InputError
from quantcli.calibration.qcal import read_qcal
from quantcli.pipeline.merge import merge
from tests.calibration.builders import assert_same
from tests.calibration.network import BATCHES, OTHER_MODEL, calibrate, config_for


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def shards(count, data=BATCHES):
    names = [f"{index}of{count}.qcal" for index in range(1, count + 1)]
    for index, name in enumerate(names, 1):
        calibrate(name, data, shard=(index, count))
    return names


def merged(*files, output="all.qcal"):
    return merge(files, output, config_for(output))


def test_shards_add_up_to_one_run_in_any_order(tmp_path):
    whole, contents = calibrate("whole.qcal"), set()
    for files in permutations(shards(3)):
        report = merged(*files)
        contents.add((tmp_path / "all.qcal").read_bytes())
    assert len(contents) == 1
    assert_same(read_qcal(tmp_path / "all.qcal"), read_qcal(tmp_path / "whole.qcal"))
    assert (report["tensors"], report["data"]) == (whole["tensors"], whole["data"])
    assert report["warnings"] == []


def test_a_shard_keeps_the_numbers_of_the_whole_data(tmp_path):
    data = calibrate("s.qcal", shard="2/3")["data"]
    assert (data["calibration_batches"], data["shapes"]) == (3, {"x": {"2x3x6x6": 3}})
    assert read_qcal(tmp_path / "s.qcal").tensors["y"].extremes[:, 0].tolist() == [1, 4, 7]


def test_merged_files_merge_again_and_a_gap_is_pointed_out():
    a, b, c = shards(3)
    (warning,) = merged(a, c, output="some.qcal")["warnings"]
    assert "the first is number 2" in warning
    assert merged("some.qcal", b)["tensors"]["y"]["batches"] == 10
    with pytest.raises(InputError, match="counted twice"):
        merged("some.qcal", c)


def test_a_shard_given_twice_is_refused_under_any_name(tmp_path):
    a, b = shards(2)
    (tmp_path / "copy.qcal").write_bytes((tmp_path / a).read_bytes())
    for twin in (a, "copy.qcal"):
        with pytest.raises(InputError, match=rf"{twin}: has 5 batch.* with {a}"):
            merged(a, b, twin)
    assert not (tmp_path / "all.qcal").exists()


@pytest.mark.parametrize(
    "other", [{"shard": "1/3"}, {"data": BATCHES[::-1]}, {"data": [BATCHES[1], BATCHES[4]]}]
)
def test_overlapping_files_are_refused(other):
    calibrate("a.qcal", shard="1/2")
    calibrate("b.qcal", **other)
    with pytest.raises(InputError, match="in common"):
        merged("a.qcal", "b.qcal")


def test_data_may_repeat_a_batch():
    assert merged(*shards(2, [BATCHES[0]] * 4))["tensors"]["y"]["batches"] == 4


def test_separate_data_merges_without_shards():
    calibrate("a.qcal", BATCHES[:4])
    calibrate("b.qcal", BATCHES[4:])
    found, wanted = merged("a.qcal", "b.qcal"), calibrate("whole.qcal")
    assert found["tensors"] == wanted["tensors"]


def test_another_model_is_refused():
    calibrate("a.qcal", shard="1/2")
    calibrate("b.qcal", model=OTHER_MODEL, shard="2/2")
    with pytest.raises(InputError, match=r"b\.qcal: .* another model"):
        merged("a.qcal", "b.qcal")


def test_empty_shards_warn_and_add_nothing():
    report = calibrate("empty.qcal", BATCHES[:2], shard="4/4")
    assert report["tensors"] == {}
    assert any("4/4 is empty" in warning for warning in report["warnings"])
    assert merged(*shards(4, BATCHES[:2]))["tensors"]["y"]["batches"] == 2
    with pytest.raises(InputError, match="no batches"):
        merged("empty.qcal")


def test_an_input_is_never_overwritten():
    a, b = shards(2)
    with pytest.raises(InputError, match="also an input"):
        merged(a, b, output=a)
