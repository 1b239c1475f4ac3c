"""Small models and files for the data tests, and the settings of their property tests."""

import json

import numpy as np
import onnx.parser
import onnx_ir as ir
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from onnx.numpy_helper import from_array

from quantcli.config import Config
from quantcli.data.stream import open_batches
from quantcli.errors import InputError

# Each example overwrites the same files, so one temporary folder serves them all.
quick = settings(
    max_examples=60,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)


def graph(text, **weights):
    proto = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> {text}')
    proto.graph.initializer.extend(from_array(np.asarray(w), k) for k, w in weights.items())
    return ir.from_proto(proto)


def taking(inputs):
    """A model of which only the inputs matter, such as "float[n,3] x"."""
    return graph(f"g ({inputs}) => (int64 y) {{ y = Size({inputs.split()[-1]}) }}")


def opened(data, model, **options):
    return open_batches(data, taking(model) if isinstance(model, str) else model, Config(**options))


def read(data, model, **options):
    return list(opened(data, model, **options))


def texts_in(path, **options):
    """The text, or the pair of texts, of each sample."""
    rows = [batch["s"][0].tolist() for batch in read(path, "string[n,k] s", **options)]
    return [row[0] if len(row) == 1 else tuple(row) for row in rows]


def written(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, dict):
        content = json.dumps(content)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


@st.composite
def damaged(draw, content):
    """The bytes, with some changed and perhaps cut short."""
    changed = bytearray(content)
    places = st.integers(0, len(content) - 1)
    for place, byte in draw(st.lists(st.tuples(places, st.integers(0, 255)), max_size=4)):
        changed[place] = byte
    return bytes(changed[: draw(st.none() | places)])


def assert_read_or_named(path, model, **options):
    """Whatever a file holds, it gives batches or an InputError that names it."""
    try:
        assert read(path, model, **options)
    except InputError as error:
        assert str(path) in str(error)
