import os

import pytest

from quantcli.runtimes import cores
from quantcli.runtimes.ort import OnnxRuntime
from tests.calibration.network import MODEL

V1 = "4:memory:/job\n2:cpu,cpuacct:/job\n"


@pytest.mark.parametrize(
    ("membership", "files", "wanted"),
    [
        (None, {}, 16),
        ("0::/\n", {"cpu.max": "max 100000\n"}, 16),
        ("0::/\n", {"cpu.max": "250000 100000\n"}, 3),
        ("0::/\n", {"cpu.max": "10000 100000\n"}, 1),
        ("0::/\n", {"cpu.max": "6400000 100000\n"}, 16),
        ("0::/pod/job\n", {"pod/cpu.max": "100000 50000", "pod/job/cpu.max": "max 100000"}, 2),
        (V1, {"cpu/job/cpu.cfs_quota_us": "-1\n", "cpu/job/cpu.cfs_period_us": "100000\n"}, 16),
        (V1, {"cpu/cpu.cfs_quota_us": "400000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 4),
    ],
)
def test_a_cpu_quota(tmp_path, monkeypatch, membership, files, wanted):
    for name, text in ({"membership": membership} | files if membership else {}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(cores, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(cores, "_CGROUPS", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(16)), raising=False)
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    assert cores.available_cores() == wanted
    session = OnnxRuntime("model").open(MODEL).runtime
    assert session.get_session_options().intra_op_num_threads == wanted


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs Linux")
def test_no_thread_escapes_the_affinity_mask():
    def threads():
        return set(map(int, os.listdir("/proc/self/task")))  # noqa: PTH208

    allowed, before = os.sched_getaffinity(0), threads()
    os.sched_setaffinity(0, {min(allowed)})
    try:
        session = OnnxRuntime("model").open(MODEL)
        assert session and not threads() - before  # one core needs no thread but the caller's
    finally:
        os.sched_setaffinity(0, allowed)
