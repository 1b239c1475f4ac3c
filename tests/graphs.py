"""Build small models from text, quantize them, and run them in plain ONNX Runtime."""

import functools
import math
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import numpy as np
import onnx
import onnx.parser
import onnxruntime as ort
import pytest
from onnx.numpy_helper import from_array

import quantcli
from quantcli.graph.load import load_model
from quantcli.graph.prepare import prepare
from quantcli.graph.save import save_model
from quantcli.runtimes.ort import OnnxRuntime
from quantcli.runtimes.ort.releases import installed
from quantcli.runtimes.target_runtime import TargetRuntime, VendorRuntime

_ROOT = tempfile.TemporaryDirectory(prefix="quantcli-tests-")


def build(text, opset=17, ir_version=10, **weights):
    """A model from "(inputs) => (outputs) {nodes}", and any functions after that.

    A weight is an array, a float, a list of integers, or the shape (a tuple) of seeded values.
    """
    domains = "".join(f', "{name}": 1' for name in ("com.microsoft", "local") if f"{name}." in text)
    header = f'<ir_version: {ir_version}, opset_import: ["": {opset}{domains}]>'
    model = onnx.parser.parse_model(f"{header} test {text}")
    for seed, (name, value) in enumerate(weights.items()):
        array = weight(*value, seed=seed) if isinstance(value, tuple) else value
        array = np.float32(array) if type(array) is float else np.asarray(array)
        model.graph.initializer.append(from_array(array, name))
    return model


def from_release(minor):
    """Marks a test that the older ONNX Runtimes of `make test-oldest` cannot run."""
    return pytest.mark.skipif(installed() < (1, minor), reason=f"needs ONNX Runtime 1.{minor}")


def weight(*shape, seed=0):
    """Seeded values, sized so that a layer keeps its input's magnitude."""
    fan_in = math.prod(shape[1:]) if len(shape) > 2 else shape[0]
    values = np.random.default_rng([seed, *shape]).normal(size=shape) / math.sqrt(fan_in)
    return values.astype(np.float32)


def batches(model, count=4, seed=0, **sizes):
    """Normal floats, integers below 16 and alternating flags. A free dimension is 4 by default."""
    rng, given = np.random.default_rng(seed), {t.name for t in model.graph.initializer}

    def fill(port, number):
        kind = port.type.tensor_type
        dtype = onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type)
        shape = [dim.dim_value or sizes.get(dim.dim_param, 4) for dim in kind.shape.dim]
        if dtype.kind == "b":
            return np.full(shape, number % 2 == 0)
        values = rng.normal(size=shape) if dtype.kind == "f" else rng.integers(16, size=shape)
        return np.asarray(values, dtype)

    ports = [port for port in model.graph.input if port.name not in given]
    return [{port.name: fill(port, number) for port in ports} for number in range(count)]


def saved(model, **options):
    """The path of the model, written in a new temporary folder."""
    path = Path(tempfile.mkdtemp(dir=_ROOT.name)) / "model.onnx"
    onnx.save(model, path, **options)
    return path


def session(model, optimized=True, optimized_path=""):
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.optimized_model_filepath = str(optimized_path)
    if not optimized:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    content = str(model) if isinstance(model, Path) else model.SerializeToString()
    return ort.InferenceSession(content, options, providers=["CPUExecutionProvider"])


def run(model, data, optimized=True):
    """Each output of a model or a file, flattened and joined over the batches in `data`."""
    runtime = session(model, optimized)
    outputs = zip(*(runtime.run(None, batch) for batch in data), strict=True)
    return [np.concatenate([np.ravel(part) for part in parts]) for parts in outputs]


def sqnr(wanted, found):
    """Of the worst output, in dB; NaN if any output holds one."""
    pairs = [(np.float64(a), np.float64(b)) for a, b in zip(wanted, found, strict=True)]
    ratios = [(np.sum(a**2) + 1e-30) / (np.sum((a - b) ** 2) + 1e-60) for a, b in pairs]
    return 10 * np.log10(np.min(ratios))


def nodes(graph):
    """The nodes of a graph and of its subgraphs."""
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from nodes(attribute.g)


def operators(model):
    return Counter(node.op_type for node in nodes(model.graph))


def prepared(model, fold=True):
    """The graph that quantcli would quantize, as an onnx-ir model."""
    return prepare(load_model(saved(model)), OnnxRuntime("model").evaluate, fold)


def as_proto(model):
    path = Path(tempfile.mkdtemp(dir=_ROOT.name)) / "model.onnx"
    save_model(model, path)
    return onnx.load(path)


@dataclass
class Quantized:
    source: Path
    path: Path
    data: list
    report: dict

    @functools.cached_property
    def model(self):
        return onnx.load(self.path)

    @functools.cached_property
    def optimized(self):
        """The model that a default session runs."""
        path = self.path.with_name("optimized.onnx")
        session(self.path, optimized_path=path)
        return onnx.load(path, load_external_data=False)

    @property
    def kernels(self):
        return operators(self.optimized)

    @property
    def layers(self):
        return {layer["name"]: layer for layer in self.report["layers"]}

    @property
    def precisions(self):
        return {name: layer["precision"] for name, layer in self.layers.items()}

    @property
    def stored(self):
        return {t.name: onnx.numpy_helper.to_array(t) for t in self.model.graph.initializer}

    def sqnr(self, data=None):
        """Against the source: the worse of the runtime's optimizations on and off."""
        data = data or self.data
        wanted = run(self.source, data, optimized=False)
        # Optimized, TensorRT's full-range weights would reach CPU kernels that can saturate.
        ways = (False,) if self.report["settings"].get("target") == "tensorrt" else (True, False)
        return np.min([sqnr(wanted, run(self.path, data, on)) for on in ways])


def quantized(model, data=None, **settings):
    """Quantize a model or a file, with the shipped defaults, but with no timing and no HTML.

    `data` is seeded batches by default; give [] for none. With under five, none is set aside.
    """
    source = model if isinstance(model, Path) else saved(model)
    samples = data or batches(onnx.load(source, load_external_data=False))
    path = Path(tempfile.mkdtemp(dir=_ROOT.name)) / "quantized.onnx"
    config = quantcli.Config(**{"threads": 1, "report": path.with_suffix(".json")} | settings)
    with (
        mock.patch.object(TargetRuntime, "untimed", "it is a test"),
        mock.patch.object(VendorRuntime, "untimed", "it is a test"),
    ):
        report = quantcli.quantize(source, None if data == [] else samples, path, config)
    return Quantized(source, path, samples, report)


def on_integers(model, data=None, **settings):
    """For tests of kernels and their wiring: by default a tiny layer would compute in float."""
    return quantized(model, data, **{"effort": "fast", "placement": "all"} | settings)
