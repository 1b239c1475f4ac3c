"""python build.py MODEL SHAPES_AS_JSON: print TensorRT's version, or exit with the first error."""

import json
import sys
from importlib import import_module
from typing import Any


def build(path: str, shapes: dict[str, list[int]]) -> str | None:
    trt = import_module("tensorrt_rtx_bindings")
    errors: list[str] = []

    class Logger(trt.ILogger):  # type: ignore[name-defined,misc]
        def log(self, severity: Any, message: str) -> None:
            if int(severity) <= int(trt.ILogger.ERROR):
                errors.append(message)

    logger = Logger()
    builder = trt.Builder(logger)
    network = builder.create_network(0)
    parser = trt.OnnxParser(network, logger)
    errors.clear()  # with no GPU, it has complained of that
    if not parser.parse_from_file(path):
        return parser.get_error(0).desc() if parser.num_errors else "it cannot be parsed"
    config = builder.create_builder_config()
    # Naming an architecture spares the look for a GPU. Ada is the first that has FP8.
    config.num_compute_capabilities = 1
    config.set_compute_capability(trt.ComputeCapability.SM89, 0)
    profile = builder.create_optimization_profile()
    for port in map(network.get_input, range(network.num_inputs)):
        shape = shapes.get(port.name) or [max(size, 1) for size in port.shape]
        profile.set_shape(port.name, shape, shape, shape)
    config.add_optimization_profile(profile)
    errors.clear()
    if builder.build_serialized_network(network, config) is None:
        return errors[0] if errors else "the build failed"
    print(trt.__version__)  # its packages' names differ with CUDA's version
    return None


if __name__ == "__main__":
    sys.exit(build(sys.argv[1], json.loads(sys.argv[2])))
