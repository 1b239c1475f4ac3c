"""No output, report or checkpoint replaces or deletes an input, however the paths overlap."""

import random
import re
import stat
from pathlib import Path

import numpy as np
import pytest

import quantcli
from quantcli import Config, InputError
from quantcli.cli import main
from quantcli.files import check_outputs
from quantcli.folders import atomic_folder, check_folder
from tests.data.builders import written
from tests.evaluation.networks import SAMPLES, classifier
from tests.pipeline.subjects.builders import export, prompts


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("quantcli.evaluation.latency._SECONDS", 0)


def spelled(path, draw):
    """Another name for the same file or folder."""
    alias = Path(f"alias{draw.getrandbits(32)}")
    way = draw.choice(["same", "absolute", "dots", "link", "link above", "hard link"])
    if way == "absolute":
        return path.absolute()
    if way == "dots":
        return Path(path.parts[0], "..", path)
    if way == "link":
        alias.symlink_to(path)
        return alias
    if way == "link above":
        alias.symlink_to(path.parent)
        return alias / path.name
    if way == "hard link" and path.is_file():
        alias.hardlink_to(path)
        return alias
    return path


@pytest.mark.parametrize("seed", range(8))
def test_an_output_is_refused_exactly_when_it_is_or_holds_the_input(seed):
    draw = random.Random(seed)
    files = [Path("top", *parts) for parts in ("a", "b", "da", "db", "dea", "fa")]
    for folder in ("top/d/e", "top/d", "top/f", "top"):
        Path(folder).mkdir(parents=True, exist_ok=True)
    for file in files:
        file.write_text("mine")
    for _ in range(40):
        source = draw.choice(files)
        output = draw.choice([*files, *source.parents[:-1], Path("top/f"), Path("top/d/e")])
        check = check_folder if output.is_dir() else lambda x, inputs: check_outputs([x], inputs)
        # A hard link is another name for the content, which outlives a folder that holds one.
        given = spelled(source, draw)
        outlives = output.is_dir() and given.resolve() != source.resolve()
        try:
            check(spelled(output, draw), [given])
            refused = False
        except InputError as error:
            refused = "an input" in str(error)
        assert refused == (source.is_relative_to(output) and not outlives)


COMMANDS = [
    "quantize m/model.onnx --effort fast {data} -o new.onnx",
    "quantize m --effort fast {data} -o new",
    "calibrate m {data} -o new.qcal",
    "compare m m {data}",
    "bench m --runs 1 {data}",
    "inspect m",
]


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize("seed", range(3))
def test_no_command_writes_over_a_file_that_it_was_given(command, seed, capfd):
    draw = random.Random(f"{command} {seed}")
    classifier(written(Path("m/model.onnx"), ""))
    inputs = [written(Path("m/config.json"), {}), written(Path("s/settings.json"), "seed = 1")]
    if ".onnx " not in command:
        inputs += [written(Path("m/README.md"), "mine"), written(Path("m/sub/more.json"), {})]
    data = written(Path("data/batch.npz"), "")
    np.savez(data, x=SAMPLES)
    words = command.format(data=f"--data {data}").split()
    if "-o" in words and seed:
        victim = draw.choice([*inputs, data, data.parent, Path("m"), Path("m/model.onnx")])
        words[-1] = str(spelled(victim, draw))
    else:
        link = Path("report.md")
        link.symlink_to(draw.choice(inputs))
        words += ["--report", str(link)]
    before = {file: file.read_bytes() for file in (*inputs, data, Path("m/model.onnx"))}
    assert main([*words, "--config", "s/settings.json"]) == 2
    assert re.search("an input|is a folder|is a file|into a folder", capfd.readouterr().err)
    assert {file: file.read_bytes() for file in before} == before


def test_a_checkpoint_does_not_replace_an_input():
    classifier("model.onnx")
    with pytest.raises(InputError, match=r"checkpoint: is also an input"):
        config = Config(calibration=str(written(Path("q.onnx.checkpoint"), "mine")))
        quantcli.quantize("model.onnx", {"x": SAMPLES}, "q.onnx", config)


def test_a_report_may_replace_an_earlier_one_but_no_file_of_the_output():
    classifier(written(Path("m/model.onnx"), ""))
    written(Path("m/config.json"), {})
    config = Config(mode="dynamic", effort="fast", report=["m/r.json", "m/r.html", "m/r.md"])
    for _ in range(2):
        quantcli.quantize("m", None, "out", config)
    assert {x.name for x in Path("out").glob("[!.]*")} == {"model.onnx", "config.json"}
    with pytest.raises(InputError, match="named for two outputs"):
        quantcli.quantize("m", None, "out", Config(mode="dynamic", report=["out/config.json"]))


def test_statistics_do_not_replace_a_quantized_export(tmp_path):
    quantcli.quantize(export(Path("m")), prompts(tmp_path), "out", Config(effort="fast"))
    with pytest.raises(InputError, match="holds a model, which would be lost"):
        quantcli.calibrate("m", "prompts.txt", "out")
    assert Path("out/encoder_model.onnx").exists()


def test_a_replaced_folder_keeps_its_permissions():
    Path("out").mkdir(mode=0o710)
    with atomic_folder(Path("out")) as draft:
        (draft / "a").touch()
    assert stat.S_IMODE(Path("out").stat().st_mode) == 0o710
