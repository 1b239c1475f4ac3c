"""Transformers.js keeps a graph's variants side by side, and tells them by a suffix."""

from pathlib import Path

# A file's suffix, and the `dtype` that asks for it.
DTYPES = {
    "": "fp32",
    "fp16": "fp16",
    "quantized": "q8",
    "int8": "int8",
    "uint8": "uint8",
    "q4": "q4",
    "q4f16": "q4f16",
    "bnb4": "bnb4",
}


def split_suffix(graph: Path) -> tuple[str, str]:
    """The name that all of a graph's variants share, and this one's suffix if it is a known one."""
    base, _, suffix = graph.stem.rpartition("_")
    if base and suffix and suffix in DTYPES:
        return base, suffix
    return graph.stem, ""


def with_suffix(graph: Path, suffix: str | None) -> Path:
    """The new suffix takes the place of a known one: model_fp16 becomes model_q4f16."""
    if suffix is None:
        return graph
    return graph.with_stem(f"{split_suffix(graph)[0]}_{suffix}")


def data_name(graph: Path) -> str:
    """The only name under which the library looks for a graph's weights."""
    return f"{graph.name}_data"
