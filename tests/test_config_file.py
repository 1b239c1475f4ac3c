import glob

import pytest

from quantcli import Config, InputError, Rule
from tests.report.documents import example


def read(folder, text, **flags):
    (folder / "quantcli.toml").write_text(text, encoding="utf-8")
    return Config.from_file(folder / "quantcli.toml", **flags)


def test_the_documented_file_loads_with_its_rules_in_order(tmp_path):
    config = read(tmp_path, example("config.md", "toml"))
    assert (config.min_sqnr, config.eval_data) == (25, (str(tmp_path / "held-out"),))
    assert config.rules == (
        Rule(pattern=r"blocks\.\d+/depthwise", method="mse"),
        Rule(pattern=r"blocks\.0/depthwise", precision="float32"),
        Rule(pattern="^/stem/", range=(0, 1)),
    )


def test_flags_win(tmp_path):
    config = read(tmp_path, "\ufeffseed = 3\nexclude = 'a'\nmin_sqnr = 9", seed=0, exclude=["b"])
    assert (config.seed, config.exclude, config.min_sqnr) == (0, ("b",), 9)


def test_paths_start_at_the_folder_even_if_its_name_looks_like_a_glob(tmp_path):
    folder = tmp_path / "run[1]"
    folder.mkdir()
    (folder / "a.npy").touch()
    config = read(folder, "data = ['*.npy', '-']\nmetric = 'score.py:f'")
    assert glob.glob(config.data[0]) == [str(folder / "a.npy")]  # noqa: PTH207
    assert (config.data[1], config.metric) == ("-", f"{folder}/score.py:f")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("min-snr = 20", "unknown key 'min-snr'. Did you mean 'min-sqnr'"),
        ("[[rule]]\npattern = 'a'", "Did you mean 'rules'"),
        ("[[rules]]\npattern = 'a'\nprecison = 'int8'", "Did you mean 'precision'"),
        ("[[rules]]\npattern = 'a'\nprecision = 'float'", "Did you mean 'float32'"),
        ("[[rules]]\npattern = 'a'\nmin-sqnr = 3", r"above the first \[\[rules\]\]"),
        ("[[rules]]\nmethod = 'mse'", "has no pattern"),
        ("[quantize]\neffort = 'fast'", "at the top of the file"),
        ("output = 'a.onnx'", "on the command line"),
        ("min-sqnr = 1\nmin_sqnr = 2", "set twice"),
        ("skip-bad = 'yes'", "true or false"),
        ("limit = 0", "above 0"),
        (r'exclude = "a\.b"', "single quotes"),
        ("effort = fast", "not valid TOML"),
    ],
)
def test_a_mistake_names_the_file_and_the_mend(tmp_path, text, message):
    with pytest.raises(InputError, match=message) as caught:
        read(tmp_path, text)
    assert "quantcli.toml" in str(caught.value)


def test_a_missing_file_is_bad_input(tmp_path):
    with pytest.raises(InputError, match=r"absent\.toml: cannot read"):
        Config.from_file(tmp_path / "absent.toml")


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_a_file_saved_on_windows_opens(tmp_path, encoding):
    (tmp_path / "q.toml").write_text("exclude = 'tête'\r\n", encoding, newline="")
    assert Config.from_file(tmp_path / "q.toml").exclude == ("tête",)
