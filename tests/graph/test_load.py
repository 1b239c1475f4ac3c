import numpy as np
import onnx
import pytest

from quantcli import InputError
from quantcli.graph.fingerprint import fingerprint
from quantcli.graph.load import MAX_FILE_BYTES, MAX_NESTING, load_model, model_files
from quantcli.graph.prepare import prepare
from quantcli.graph.signature import Port, input_ports
from quantcli.graph.storage import FileTensor
from quantcli.runtimes.ort import OnnxRuntime
from tests.graphs import batches, build, prepared, run, saved, weight

TEXT = "(float[n,64] x) => (float[n,48] y) { y = Gemm(x, w, b) }"
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12288\n"


def layer():
    return build(TEXT, w=(64, 48), b=(48,))


def external(**fields):
    """A model with its weights in weights.bin, and `fields` changed in its references."""
    path = saved(layer(), save_as_external_data=True, location="weights.bin", size_threshold=0)
    model = onnx.load(path, load_external_data=False)
    for entry in model.graph.initializer[0].external_data:
        entry.value = fields.get(entry.key, entry.value)
    path.write_bytes(model.SerializeToString())
    return path


def answers_as_the_source(path):
    (batch,) = batches(layer(), 1)
    found = OnnxRuntime(path, threads=1).open(load_model(path).model).run(batch)["y"]
    return np.array_equal(found.ravel(), run(layer(), [batch])[0])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "truncated, or not an ONNX model"),
        (b"PK\x03\x04 an archive", "truncated, or not an ONNX model"),
        (layer().SerializeToString()[:5000], "truncated, or not an ONNX model"),
        (LFS_POINTER, "git lfs pull"),
    ],
    ids=["empty", "other", "truncated", "pointer"],
)
def test_files_that_are_no_model(tmp_path, content, message):
    (tmp_path / "bad.onnx").write_bytes(content)
    with pytest.raises(InputError, match=f"bad.onnx: .*{message}"):
        load_model(tmp_path / "bad.onnx")


@pytest.mark.parametrize(
    ("name", "message"), [("absent.onnx", "no such file"), ("", "is a folder")]
)
def test_paths_that_are_no_file(tmp_path, name, message):
    with pytest.raises(InputError, match=message):
        load_model(tmp_path / name)


def test_a_file_past_protobufs_limit_is_refused_unread(tmp_path):
    with (tmp_path / "huge.onnx").open("wb") as file:
        file.truncate(MAX_FILE_BYTES)
    with pytest.raises(InputError, match="over 2 GB"):
        load_model(tmp_path / "huge.onnx")


def test_damaged_bytes_give_a_model_or_a_clear_error(tmp_path):
    content, rng = build(TEXT, w=(2, 2), b=(2,)).SerializeToString(), np.random.default_rng(0)
    refused = 0
    for _ in range(400):
        damaged = bytearray(content)
        damaged[rng.integers(len(content))] = rng.integers(256)
        (tmp_path / "model.onnx").write_bytes(damaged)
        try:
            prepare(load_model(tmp_path / "model.onnx"), OnnxRuntime("model.onnx").evaluate)
        except InputError:
            refused += 1
    assert 0 < refused < 400


@pytest.mark.parametrize("dims", [[64, 49], [2**40, 2**20], [-64, -48]])
def test_a_weight_must_fill_its_shape(dims):
    model = layer()
    model.graph.initializer[0].dims[:] = dims
    with pytest.raises(InputError, match="not a valid ONNX graph"):
        load_model(saved(model))


@pytest.mark.parametrize(
    "body",
    [
        "{ y = Relu(nowhere) }",
        "{ a = Add(x, y) y = Relu(a) }",
        "{ y = Relu(x) y = Neg(x) }",
        "{ a = Relu(x) }",
        '{ y = Gemm <alpha = "two"> (x, x) }',
        "{ y = Conv <group = 0> (x, x) }",
        '{ y = local.F(x) } <domain: "local", opset_import: ["local": 1]> F (a) => (b)'
        " { b = local.F(a) }",
    ],
)
def test_broken_graphs(body):
    with pytest.raises(InputError, match="Export it again"):
        prepared(build(f"(float[2] x) => (float[2] y) {body}"))


def test_sparse_weights_are_made_dense():
    model = build("(float[n,2] x) => (float[n,3] y) { y = MatMul(x, w) }")
    values = onnx.numpy_helper.from_array(np.float32([5, 7]), "w")
    for places in ([1, 3], [[0, 1], [1, 0]]):
        indices = onnx.numpy_helper.from_array(np.int64(places))
        del model.graph.sparse_initializer[:]
        model.graph.sparse_initializer.append(
            onnx.helper.make_sparse_tensor(values, indices, [2, 3])
        )
        found = load_model(saved(model)).model.graph.initializers["w"].const_value
        assert found.numpy().tolist() == [[0, 5, 0], [7, 0, 0]]


def test_nesting_has_a_limit():
    body = "y0 = Relu(x)"
    for depth in range(MAX_NESTING + 1):
        inner = f"a () => (float[2] y{depth}) {{ {body} }}"
        other = "b () => (float[2] e) { e = Neg(x) }"
        body = f"y{depth + 1} = If(flag) <then_branch = {inner}, else_branch = {other}>"
    with pytest.raises(InputError, match="nest more than"):
        load_model(saved(build(f"(float[2] x, bool flag) => (float[2] y{depth + 1}) {{{body}}}")))


@pytest.mark.parametrize("make", [lambda: saved(layer()), external], ids=["inline", "external"])
def test_large_weights_stay_on_disk(make):
    source = load_model(make())
    large, small = (value.const_value for value in source.model.graph.initializers.values())
    assert isinstance(large, FileTensor) and not isinstance(small, FileTensor)
    np.testing.assert_array_equal(large.numpy(), weight(64, 48))
    assert list(source.files) == model_files(source.path) == sorted(source.path.parent.iterdir())
    assert answers_as_the_source(source.path)


def test_a_bare_file_name_finds_its_data(monkeypatch):
    monkeypatch.chdir(external().parent)
    assert answers_as_the_source("model.onnx")


def test_a_cache_of_symlinks(tmp_path):
    (tmp_path / "blobs").mkdir()
    (tmp_path / "snapshot").mkdir()
    for number, file in enumerate(list(external().parent.iterdir())):
        (tmp_path / "blobs" / str(number)).write_bytes(file.read_bytes())
        (tmp_path / "snapshot" / file.name).symlink_to(f"../blobs/{number}")
    assert answers_as_the_source(tmp_path / "snapshot" / "model.onnx")


def test_a_link_to_the_model_alone(tmp_path):
    (tmp_path / "latest.onnx").symlink_to(external())
    assert answers_as_the_source(tmp_path / "latest.onnx")


@pytest.mark.parametrize(
    "location",
    ["../weights.bin", "a/../../weights.bin", "..\\weights.bin", "/weights.bin", "C:w", ""],
)
def test_data_may_not_point_outside(location):
    with pytest.raises(InputError, match="outside the model's folder"):
        load_model(external(location=location))


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"location": "other.bin"}, "is missing"),
        ({"offset": "4096"}, "truncated before tensor 'w'"),
        ({"offset": "-1"}, "truncated before tensor 'w'"),
        ({"offset": "first"}, "not a valid ONNX graph"),
    ],
)
def test_bad_references(fields, message):
    with pytest.raises(InputError, match=message):
        load_model(external(**fields))


def test_data_that_is_a_pointer():
    path = external()
    path.with_name("weights.bin").write_bytes(LFS_POINTER)
    with pytest.raises(InputError, match=r"weights\.bin: is a Git LFS pointer"):
        load_model(path)


def test_a_fingerprint_follows_the_weights_and_not_the_layout():
    paths = saved(layer()), external(), saved(build(TEXT, w=-weight(64, 48), b=(48,)))
    inline, outside, other = (fingerprint(load_model(path).model) for path in paths)
    assert inline == outside != other


def test_ports():
    text = "(float[n,?,3] x, int64[] any, float[3] b) => (float[] y) { y = Add(x, b) }"
    assert input_ports(load_model(saved(build(text, b=(3,)))).model) == [
        Port("x", np.dtype("float32"), ("n", None, 3)),
        Port("any", np.dtype("int64"), None),
    ]
