"""Real worker processes on 127.0.0.1, which these tests start and stop."""

import importlib
import os
import pickle
import signal
import socket
import sys
from pathlib import Path

import dask
import distributed
import pytest

from quantcli import InputError
from quantcli.calibration import checkpoint, workers
from quantcli.calibration import cluster as remote
from quantcli.calibration.qcal import read_qcal
from quantcli.runtimes.ort import OnnxRuntime
from tests.calibration.builders import assert_same
from tests.calibration.network import BATCHES, MODEL, PROTO, calibrate
from tests.graphs import build, on_integers, prepared, quantized, saved
from tests.pipeline.large import count_as_large, decoder, prompts

MANY = BATCHES * 6


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    folder = str(tmp_path_factory.mktemp("workers"))
    with (
        distributed.LocalCluster(
            host="127.0.0.1",
            n_workers=2,
            threads_per_worker=1,
            dashboard_address="127.0.0.1:0",
            local_directory=folder,
            env={"TMPDIR": folder},
            silence_logs=50,
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


class DieOnce(distributed.WorkerPlugin):
    """The first worker to start its third task is killed, with the model and results it holds."""

    def __init__(self, marker):
        self.marker, self.started = marker, 0

    def transition(self, key, start, finish, **_):
        self.started += finish == "executing" and "observe" in key
        if self.started == 3 and not self.marker.exists():
            self.marker.write_text(str(os.getpid()))
            os.kill(os.getpid(), signal.SIGKILL)


def test_a_cluster_gives_what_one_machine_does(client, tmp_path):
    calibrate(tmp_path / "here.qcal", MANY)
    calibrate(tmp_path / "there.qcal", MANY, scheduler=client.scheduler.address)
    assert_same(read_qcal(tmp_path / "there.qcal"), read_qcal(tmp_path / "here.qcal"))


def test_quantize_runs_on_a_cluster_in_segments(client):
    here = on_integers(MODEL, BATCHES, memory_limit=0.01)
    there = on_integers(MODEL, BATCHES, memory_limit=0.01, scheduler=client.scheduler.address)
    assert there.path.read_bytes() == here.path.read_bytes()


def test_hessians_and_rounding_on_a_cluster_give_the_same_bytes(client, monkeypatch):
    count_as_large(monkeypatch)
    settings = {"weights": "int4", "without": ["guard"]}
    model = saved(decoder())
    here = quantized(model, prompts(14), **settings)
    monkeypatch.setattr("quantcli.algorithms.rounding_job.factor_hessian", None)
    monkeypatch.setattr("quantcli.calibration.hessians.lower_gram", None)
    there = quantized(model, prompts(14), scheduler=client.scheduler.address, **settings)
    assert there.path.read_bytes() == here.path.read_bytes()


def test_a_run_on_a_cluster_resumes(client, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint, "_FEWEST_SECONDS_APART", 0)
    output, address = tmp_path / "s.qcal", client.scheduler.address

    def interrupted():
        yield from MANY[:43]
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        calibrate(output, interrupted(), scheduler=address)
    assert "Resumed" in calibrate(output, MANY, scheduler=address, resume=True)["data"]["notes"][0]
    calibrate(tmp_path / "unbroken.qcal", MANY, scheduler=address)
    assert output.read_bytes() == (tmp_path / "unbroken.qcal").read_bytes()


def test_an_error_on_a_worker_reaches_the_user(client, tmp_path):
    text = "(float[n,3,6,6] x) => (float[5,4] y) { r = Reshape(x, s) y = MatMul(r, w) }"
    model = saved(build(text, s=[5, -1], w=(8, 4)))
    with pytest.raises(InputError, match="cannot run a batch"):
        calibrate(tmp_path / "s.qcal", BATCHES, model, scheduler=client.scheduler.address)


def test_a_killed_worker_loses_no_batch_and_doubles_none(client, tmp_path):
    marker = tmp_path / "killed"
    client.register_plugin(DieOnce(marker), name="die")
    calibrate(tmp_path / "there.qcal", MANY, scheduler=client.scheduler.address)
    client.unregister_worker_plugin("die")
    assert int(marker.read_text()) not in client.run(os.getpid).values()
    calibrate(tmp_path / "here.qcal", MANY)
    assert_same(read_qcal(tmp_path / "there.qcal"), read_qcal(tmp_path / "here.qcal"))


def test_a_worker_without_quantcli_is_named(client, tmp_path):
    worker = min(client.nthreads())

    def hide(name="quantcli.calibration.cluster"):
        sys.modules["hidden"], sys.modules[name] = importlib.import_module(name), None

    def show(name="quantcli.calibration.cluster"):
        sys.modules[name] = sys.modules.pop("hidden")

    client.run(hide, workers=[worker])
    try:
        with pytest.raises(InputError, match=f"worker {worker} cannot import quantcli"):
            calibrate(tmp_path / "s.qcal", scheduler=client.scheduler.address)
    finally:
        client.run(show, workers=[worker])


def test_with_no_worker_left_it_warns_then_stops_and_resumes(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(workers, "_POLL_SECONDS", 0.1)
    monkeypatch.setattr(workers, "_QUIET_SECONDS", 0)
    monkeypatch.setattr(workers, "_FIRST_WORKER_SECONDS", 0.1)
    monkeypatch.setattr(workers, "_NEXT_WORKER_SECONDS", 0.3)
    monkeypatch.setattr(checkpoint, "_FEWEST_SECONDS_APART", 0)
    output = tmp_path / "s.qcal"
    with distributed.LocalCluster(
        host="127.0.0.1",
        protocol="tcp",
        processes=False,
        n_workers=1,
        threads_per_worker=1,
        dashboard_address="127.0.0.1:0",
        local_directory=str(tmp_path),
    ) as cluster:

        def losing_the_worker():
            yield from MANY[:40]
            cluster.sync(cluster.workers[0].close)
            yield from MANY[40:]

        with pytest.raises(InputError, match=r"no worker is left after 0\.3 seconds.*--resume"):
            calibrate(output, losing_the_worker(), scheduler=cluster.scheduler_address)
        assert caplog.text.count("no worker is left. Waiting up to 0.3 seconds") == 1
        with pytest.raises(InputError, match="no worker has joined"):
            calibrate(output, scheduler=cluster.scheduler_address)
    assert "Resumed after" in calibrate(output, MANY, resume=True)["data"]["notes"][0]


def test_a_remote_calibrator_needs_none_of_the_senders_files(monkeypatch):
    model = prepared(PROTO)
    content = pickle.dumps(remote.RemoteCalibrator(model, ["y"], {}, OnnxRuntime("model"), None))
    Path(model.graph.initializers["w3"].const_value.path).unlink()
    assert pickle.loads(content).observe(enumerate(BATCHES))["y"].batches == 10
    monkeypatch.setattr(remote, "__version__", "older")
    with pytest.raises(InputError, match="same version"):
        pickle.loads(content).observe([])


def test_a_scheduler_that_is_not_there_is_an_error(tmp_path):
    with socket.socket() as held, dask.config.set({"distributed.comm.timeouts.connect": "0.2s"}):
        held.bind(("127.0.0.1", 0))  # ours, and not listening
        with pytest.raises(InputError, match="cannot connect"):
            calibrate(tmp_path / "s.qcal", scheduler=f"tcp://127.0.0.1:{held.getsockname()[1]}")


def test_without_dask_the_error_names_the_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(InputError, match=r"quantcli\[dask\]"):
        calibrate(tmp_path / "s.qcal", scheduler="unused")
