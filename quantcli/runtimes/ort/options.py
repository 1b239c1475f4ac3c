"""Changes to ONNX Runtime's default session options."""

import functools
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeAlias

import onnxruntime as ort

from quantcli.runtimes.cores import available_cores

Adjust: TypeAlias = Callable[[ort.SessionOptions], None]


def session_options(threads: int | None) -> ort.SessionOptions:
    """The defaults, kept to the cores that this process may use."""
    options = ort.SessionOptions()
    cores = available_cores()
    if threads:
        options.intra_op_num_threads = threads
    elif cores != os.cpu_count():
        # Left alone, the runtime pins a thread to each physical core, whatever the mask or quota.
        options.intra_op_num_threads = cores
    return options


def unoptimized(options: ort.SessionOptions) -> None:
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL


def exact_products(options: ort.SessionOptions) -> None:
    """Slower kernels that give a VNNI CPU's results. Elsewhere it changes nothing."""
    options.add_session_config_entry("session.x64quantprecision", "1")


def simulate_quantization(options: ort.SessionOptions) -> None:
    """Q and DQ round, and all else computes in float, as another runtime's model defines it."""
    options.add_session_config_entry("session.disable_quant_qdq", "1")
    # These drop a clamp before a Q. One takes FP8's zero point for its least value, and the other
    # fails on FP8.
    options.add_session_config_entry(
        "optimization.disable_specified_optimizers", "ReluQuantRewrite;ClipQuantRewrite"
    )


def any_shape(options: ort.SessionOptions) -> None:
    # The runtime would keep a memory plan for every shape that it meets.
    options.enable_mem_pattern = False


def share_arena(options: ort.SessionOptions) -> None:
    """With an arena each, the segments together would keep as much as the whole graph."""
    _register_arena()
    options.add_session_config_entry("session.use_env_allocators", "1")


@functools.cache
def _register_arena() -> None:
    """Only the sessions that ask for it use it."""
    arena = ort.OrtAllocatorType.ORT_ARENA_ALLOCATOR
    memory = ort.OrtMemoryInfo("Cpu", arena, 0, ort.OrtMemType.DEFAULT)
    with suppress(RuntimeError):  # the program around us has registered one, which will do
        ort.create_and_register_allocator(memory, ort.OrtArenaCfg({}))


def without_arena(options: ort.SessionOptions) -> None:
    options.enable_cpu_mem_arena = False  # an arena grows in doublings, and never shrinks


def frugal(options: ort.SessionOptions) -> None:
    without_arena(options)
    unoptimized(options)  # with no fusions for a cut to break, no value depends on the cuts


def sizes_first(options: ort.SessionOptions) -> None:
    """In the default order a Size may run last, and keep its tensor alive until then."""
    options.execution_order = ort.ExecutionOrder.PRIORITY_BASED


def save_optimized(path: Path, options: ort.SessionOptions) -> None:
    options.optimized_model_filepath = str(path)
    # Weights go to a file of their own, which may pass 2 GB and is never read.
    prefix = "session.optimized_model_external_initializers"
    options.add_session_config_entry(f"{prefix}_file_name", "optimized.data")
    options.add_session_config_entry(f"{prefix}_min_size_in_bytes", "1024")
