"""Records built by hand, so that the views are tested without running a model."""

import numpy as np

from quantcli.config import Config

HOSTILE_NAMES = [
    '<img src=x onerror="document.title=1">',
    "</script><script>document.title=1</script><!--",
    "a|b`c``d\\|e",
    "[link](target) ![picture](target) **bold** @someone #1 :smile:",
    "[bold red]markup[/]",
    "\x1b[31mescape\x07\r\n# heading",
    "right\u202eleft \ud800",
    "it's $(not) {{ run }} &amp;",
]


def record(command, **parts):
    return {
        "format_version": 1,
        "command": command,
        "versions": {"quantcli": "0.1.0", "onnxruntime": "1.23.0"},
        "settings": Config(data=["calib"], min_sqnr=20).settings(),
        "warnings": [],
        "passed": True,
        "model": {"path": "model.onnx", "bytes": 8_000_000},
        **parts,
    }


def gate(value, limit=20):
    return {"name": "min-sqnr", "limit": limit, "value": value, "passed": value >= limit}


def part(output, measure, score, verdict, channels=None):
    interval = {"score": score, "low": score - 2, "high": min(score + 2, 100)}
    limits = {"good": 98, "broken": 80, "verdict": verdict}
    return {"output": output, "channels": channels, "measure": measure, **interval, **limits}


def point(score, speedup, raised, **fields):
    flag = f"--min-score {score:g}" if raised else "--without guard"
    costs = {"speedup": speedup, "bytes": 2_000_000 + 100_000 * raised, "raised": raised}
    return {"score": score, **costs, "measured": True, "chosen": False, "flag": flag, **fields}


def layer_names(count):
    return [f"/blocks.{index}/Conv" for index in range(count)]


def quantization(names=None, **parts):
    """The last layer is the most sensitive and has the most clipped input. The first is float."""
    names = names or layer_names(5)
    error = {"sqnr": 24.5, "cosine": 0.998, "max_error": 0.31, "agreement": 99.5}
    whole = record(
        "quantize",
        output="int8.onnx",
        data={
            "calibration_batches": 28,
            "evaluation_batches": 4,
            "evaluation_source": "set-aside",
            "random": False,
            "skipped": [],
            "shapes": {"image": {"8x3x32x32": 20, "4x3x48x48": 12}},
            "notes": [],
        },
        tensors={f"{name}_in": _tensor((i + 1) / len(names)) for i, name in enumerate(names)},
        layers=[_layer(name, i, 60 - 35 * (i + 1) / len(names)) for i, name in enumerate(names)],
        steps=[{"name": "equalization", "outcome": "kept", "detail": "3 pairs", "sqnr": 23.0}],
        verdict="good",
        task={
            "name": "classification",
            "measure": "same top-1",
            "score": 99.5,
            "low": 97.2,
            "high": 99.99,
            "samples": 200,
            "basis": "it ends in a Softmax",
            "good": 98,
            "broken": 80,
            "details": {},
            "caveats": [],
        },
        quality={"sqnr": 24.5, "agreement": 99.5, "outputs": {"y": error}, "not_compared": {}},
        speed={"speedup": 2.5, "reference_ms": 10.0, "ms": 4.0, "runs": 40},
        size={"reference_bytes": 8_000_000, "bytes": 2_000_000},
        kernels={"QLinearConv": len(names) - 1, "Conv": 1},
        gates=[gate(24.5)],
        advice=[],
    )
    return whole | parts


def hostile(name, command="quantize"):
    """`name` in every place that a model or a file's name can reach."""
    whole = quantization(["first", name], command=command, output=name)
    whole["model"]["path"] = name
    whole["warnings"] = whole["advice"] = [name, f"About {name}."]
    whole["data"] |= {"shapes": {name: {"1": 1}}, "notes": [name], "skipped": [name]}
    whole["layers"][1] |= {"op": name, "reason": name, "weight": name, "kernel": name}
    whole["tensors"][f"{name}_in"]["rescaled_from"] = name
    whole["quality"]["outputs"] = {name: whole["quality"]["outputs"]["y"]}
    whole["quality"]["not_compared"] = {name: name}
    whole["kernels"] = {name: 1}
    whole["task"] |= {"basis": name, "caveats": [name], "decided_by": 1}
    whole["task"]["parts"] = [part("y", "same top-1", 99, "good"), part(name, "kept", 9, "broken")]
    whole["layers"][1]["graph"] = name
    whole["frontier"] = [point(90, 2, 0, graph=name), point(99, 1, 3, graph=name, chosen=True)]
    weight = {"name": name, "dtype": "float32", "shape": [500, 500], "bytes": 10**6}
    whole["size"]["float_weights"] = [weight] * 4
    whole["settings"]["exclude"] = [name]
    return whole


def _layer(name, index, sensitivity):
    return {
        "name": name,
        "op": "Conv",
        "precision": "int8" if index else "float32",
        "reason": "an integer kernel pays" if index else "too few input channels",
        "weight": f"{name}.weight",
        "parameters": 900 + 100 * index,
        "input": f"{name}_in",
        "kernel": "QLinearConv" if index else "Conv",
        "integer_kernel": bool(index),
        "sensitivity": sensitivity,
        "error_share": 10 ** (2 - sensitivity / 10),
    }


def _tensor(clipping):
    """A bell from -8 to 8, whose range narrows to 4 as `clipping` goes to 1."""
    centres = np.linspace(-8, 8, 64)
    counts = np.ceil(1e5 * np.exp(-(centres**2) / 5)).astype(int)
    limit = 8 - 4 * clipping
    return {
        "min": -8.0,
        "max": 8.0,
        "batches": 28,
        "non_finite": 0,
        "histogram": {"low": -8.0, "high": 8.0, "counts": counts.tolist()},
        "range": [-limit, limit],
        "method": "mse",
        "clipped": 0.012 * clipping**4,
        "scale": limit / 127.5,
        "zero_point": 128,
    }
