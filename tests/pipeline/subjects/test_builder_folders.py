"""Folders for onnxruntime-genai and for Transformers.js."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest

import quantcli
from quantcli import Config, InputError
from quantcli.pipeline.subjects import open_subjects
from tests.data.builders import written
from tests.graph.fused_decoder import WIDTH, WORDS, fused_decoder, prompts
from tests.graphs import build, from_release, operators, session, sqnr, weight
from tests.pipeline.subjects.builders import export

TABLE = weight(WORDS, WIDTH) * 6
FAST = {"threads": 1, "effort": "fast", "report": "report.json"}


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("quantcli.evaluation.latency._SECONDS", 0)
    written(tmp_path / "text.txt", "w3 w9 w4 w20\nw7 w5 w30\n")


def genai_folder(decoder, **graphs):
    """`graphs` are the others, by their keys in genai_config.json."""
    folder = Path("source")
    model = {"context_length": 18, "eos_token_id": [WORDS]}
    for key, graph in {"decoder": decoder, **graphs}.items():
        written(folder / f"{key}.onnx", graph.SerializeToString())
        model[key] = {"filename": f"{key}.onnx"}
    written(folder / "genai_config.json", {"model": model, "search": {"top_k": 5}})
    words = {"type": "WordLevel", "unk_token": "w0", "vocab": {f"w{n}": n for n in range(WORDS)}}
    tokenizer = {"version": "1.0", "added_tokens": [], "model": words}
    written(folder / "tokenizer.json", tokenizer | {"pre_tokenizer": {"type": "Whitespace"}})
    return folder


def embedder():
    return build(
        f"""(int64[n,t] input_ids, float[images,{WIDTH}] image_features)
            => (float[n,t,{WIDTH}] inputs_embeds) {{ inputs_embeds = Gather(table, input_ids) }}""",
        table=TABLE,
    )


def generated(folder, prompt):
    (subject,) = open_subjects(folder, Config(threads=1))
    driver = subject.driver(subject.open_float)
    start = driver.begin({"input_ids": np.array([prompt])})
    return [token for _, token in driver.generate(start)]


def without_a_cache(model, prompt, count, window=0):
    """Greedy search that runs all the tokens again for each new one."""
    runtime = session(model)
    tokens = list(prompt)
    empty = np.zeros((1, 1, window, 16), np.float32)
    for _ in range(count):
        feed = prompts(1, tokens=len(tokens))[0] | {"input_ids": np.array([tokens])}
        logits = runtime.run(["logits"], feed | {"past_key": empty, "past_value": empty})[0]
        tokens.append(int(logits[0, -1].argmax()))
    return tokens[len(prompt) :]


@pytest.mark.parametrize(("length", "count"), [("past", 16), (12, 10)])
def test_generation_goes_on_until_the_context_or_a_fixed_cache_is_full(length, count):
    folder = genai_folder(fused_decoder(length=length))
    assert generated(folder, [3, 9, 4]) == without_a_cache(fused_decoder(), [3, 9, 4], count)


@from_release(29)
def test_generation_goes_on_past_a_sliding_window():
    model = fused_decoder(attention=", local_window_size=4, sliding_window_cache=1")
    plain = fused_decoder(attention=", local_window_size=4")
    assert generated(genai_folder(model), [3, 9, 4]) == without_a_cache(plain, [3, 9, 4], 16)


@pytest.mark.parametrize("graphs", [{"embedding": embedder()}, {}], ids=["graph", "tied head"])
def test_tokens_are_embedded_for_a_decoder_that_has_no_table(graphs):
    folder = genai_folder(fused_decoder(embeds=True, w_head=TABLE.T), **graphs)
    whole = fused_decoder(table=TABLE, w_head=TABLE.T)
    assert generated(folder, [3, 9, 4]) == without_a_cache(whole, [3, 9, 4], 16)


def test_a_shape_that_the_builder_noted_wrongly_is_not_believed():
    model = fused_decoder()
    model.graph.value_info.append(onnx.helper.make_tensor_value_info("packed", 1, ["n", "t", 4]))
    wanted = without_a_cache(fused_decoder(), [3, 9, 4], 16)
    assert generated(genai_folder(model), [3, 9, 4]) == wanted


def test_a_pruned_head_is_fitted_to_every_token_and_stays_pruned():
    folder = genai_folder(fused_decoder(pruned=True))
    (subject,) = open_subjects(folder, Config(threads=1))
    (feed,) = prompts(1)
    whole = session(fused_decoder()).run(["logits"], feed)[0]
    assert subject.open_float(subject.decoder).run(feed)["logits"] == pytest.approx(whole)

    config = Config(weights="int8", **FAST | {"effort": "balanced"})
    quantcli.quantize(folder, "text.txt", "out", config)
    runtime = session(Path("out/decoder.onnx"))
    assert runtime.get_outputs()[0].shape == ["n", 1, WORDS]
    assert sqnr([whole[:, -1:]], runtime.run(["logits"], feed)) > 30


def test_a_stand_in_for_the_table_leaves_the_verdict_in_doubt():
    folder = genai_folder(fused_decoder(embeds=True))
    report = quantcli.quantize(folder, "text.txt", "out", Config(**FAST))
    assert report["verdict"] == "unverified"
    assert "stood in for the table" in json.dumps(report)


def test_a_genai_folder_names_its_graphs_as_they_are_written():
    vision = build("(float[n,8] pixels) => (float[n,8] y) { y = MatMul(pixels, w) }", w=(8, 8))
    folder = genai_folder(fused_decoder(embeds=True), embedding=embedder(), vision=vision)
    report = quantcli.quantize(folder, "text.txt", "out", Config(suffix="q8", **FAST))
    assert report["task"]["score"] > 90
    config = json.loads(Path("out/genai_config.json").read_text())
    assert config["search"] == {"top_k": 5}
    files = {key: config["model"][key]["filename"] for key in ("decoder", "embedding", "vision")}
    assert list(files.values()) == ["decoder_q8.onnx", "embedding_q8.onnx", "vision.onnx"]
    assert operators(onnx.load("out/decoder_q8.onnx"))["MatMulNBits"] == 4
    assert Path("out/embedding_q8.onnx").stat().st_size < TABLE.nbytes
    assert Path("out/vision.onnx").read_bytes() == vision.SerializeToString()


@pytest.mark.parametrize("name", ["missing.onnx", "../source/decoder.onnx"])
def test_a_graph_that_is_not_in_the_folder_is_named(name):
    folder = genai_folder(fused_decoder())
    written(folder / "genai_config.json", {"model": {"decoder": {"filename": name}}})
    with pytest.raises(InputError, match=r"genai_config\.json: names the graph"):
        quantcli.quantize(folder, "text.txt", "out", Config(**FAST))


@pytest.mark.parametrize("external", [False, True])
def test_config_json_promises_only_what_is_there(external, monkeypatch):
    if external:
        monkeypatch.setattr("quantcli.graph.save.MAX_INLINE_BYTES", -1)
    folder = export(Path("hub"), "merged", "onnx")
    promises = {
        "dtype": "fp16",
        "use_external_data_format": {"encoder_model.onnx": 2},
        "device_config": {"webgpu": {"dtype": "q4f16", "other": 1}},
    }
    written(folder / "config.json", {"model_type": "t5", "transformers.js_config": promises})
    quantcli.quantize(folder, "text.txt", "out", Config(suffix="q4", weights="int4", **FAST))

    graphs = ["decoder_model_merged_q4.onnx", "encoder_model_q4.onnx"]
    wanted = {"dtype": "q4", "device_config": {"webgpu": {"other": 1}}}
    if external:
        wanted["use_external_data_format"] = dict.fromkeys(graphs, 1)
        graphs += [f"{name}_data" for name in graphs]
    assert sorted(file.name for file in Path("out/onnx").iterdir()) == sorted(graphs)
    assert json.loads(Path("out/config.json").read_text())["transformers.js_config"] == wanted
    assert [len(subject.sources) for subject in open_subjects("out", Config())] == [2]


def test_a_suffix_takes_the_place_of_the_sources():
    folder = genai_folder(fused_decoder("float16"))
    (folder / "genai_config.json").unlink()
    written(folder / "onnx/model_fp16.onnx", (folder / "decoder.onnx").read_bytes())
    (folder / "decoder.onnx").unlink()
    written(folder / "config.json", {"max_position_embeddings": 8})
    quantcli.quantize(folder, "text.txt", "out", Config(suffix="q4f16", weights="int4", **FAST))
    assert [file.name for file in Path("out/onnx").iterdir()] == ["model_q4f16.onnx"]
    section = json.loads(Path("out/config.json").read_text())["transformers.js_config"]
    assert section == {"dtype": "q4f16", "kv_cache_dtype": "float16"}


def test_a_suffix_is_a_plain_name_and_needs_a_folder():
    with pytest.raises(InputError, match="letters and digits"):
        Config(suffix="../q4")
    source = genai_folder(fused_decoder()) / "decoder.onnx"
    with pytest.raises(InputError, match="names the graphs of a folder"):
        quantcli.quantize(source, None, "out.onnx", Config(suffix="q4"))
