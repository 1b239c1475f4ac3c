"""Keep true what a folder's configs say of its graphs, for the programs that load it by them."""

import json
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

from quantcli.data.companions.parsing import object_in
from quantcli.errors import InputError
from quantcli.pipeline.subjects.layout import graphs_at_top
from quantcli.pipeline.variants import DTYPES, data_name, split_suffix

_Content: TypeAlias = dict[str, Any]
_SECTION = "transformers.js_config"


def update_manifests(folder: Path, renamed: Mapping[Path, Path], cache_type: str | None) -> None:
    """`renamed` has each written graph's old and new path, relative to `folder`."""
    _update(folder / "genai_config.json", partial(_rename_graphs, renamed=renamed))
    graphs = list(graphs_at_top(folder).values())
    is_renamed = any(old != new for old, new in renamed.items())
    _update(
        folder / "config.json",
        partial(_promise_only, graphs=graphs, is_renamed=is_renamed, cache_type=cache_type),
    )


def _update(path: Path, change: Callable[[_Content], None]) -> None:
    """A file that needs no change keeps its bytes."""
    if not path.is_file():
        return
    try:
        before = object_in(path)
    except InputError:
        return  # no program could load the source by it either
    content = object_in(path)
    change(content)
    if content != before:
        path.write_text(json.dumps(content, indent=2) + "\n")


def _rename_graphs(content: object, renamed: Mapping[Path, Path]) -> None:
    if isinstance(content, list):
        for item in content:
            _rename_graphs(item, renamed)
    elif isinstance(content, dict):
        name = content.get("filename")
        if isinstance(name, str) and (new := renamed.get(Path(name))) and new != Path(name):
            content["filename"] = new.as_posix()
        _rename_graphs(list(content.values()), renamed)


def _promise_only(
    content: _Content, graphs: Sequence[Path], is_renamed: bool, cache_type: str | None
) -> None:
    """Transformers.js fails on a folder that lacks a variant or a data file that it is told of."""
    data_files = {graph.name: count for graph in graphs if (count := _count_data_files(graph))}
    has_its_layout = all(graph.parent.name == "onnx" for graph in graphs)
    if _SECTION not in content and has_its_layout and (is_renamed or data_files):
        content[_SECTION] = {}
    section = content.get(_SECTION)
    if not isinstance(section, dict):
        return
    devices = section.get("device_config")
    for device in devices.values() if isinstance(devices, dict) else ():
        if isinstance(device, dict):
            for key in ("dtype", "use_external_data_format", "kv_cache_dtype"):
                device.pop(key, None)  # it would override what is set below
    section.pop("use_external_data_format", None)
    if data_files:
        section["use_external_data_format"] = data_files
    if is_renamed or "dtype" in section:
        section["dtype"] = _dtype_of(graphs)
    if cache_type and (cache_type != "float32" or "kv_cache_dtype" in section):
        section["kv_cache_dtype"] = cache_type


def _count_data_files(graph: Path) -> int:
    first = graph.with_name(data_name(graph))
    if not first.is_file():
        return 0
    count = 1
    while first.with_name(f"{first.name}_{count}").is_file():
        count += 1
    return count


def _dtype_of(graphs: Sequence[Path]) -> str | dict[str, str]:
    """One for all the graphs, if they agree."""
    dtypes = {base: DTYPES[suffix] for base, suffix in map(split_suffix, graphs)}
    distinct = set(dtypes.values())
    return distinct.pop() if len(distinct) == 1 else dtypes
