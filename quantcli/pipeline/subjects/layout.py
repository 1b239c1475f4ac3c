"""Find the graphs in a folder."""

from pathlib import Path

from quantcli.files import is_folder, listing

RECORD_INSTEAD = (
    "Keep each graph's real inputs with `quantcli record -o feeds -- python app.py` and give "
    "--data feeds, or use --mode weights or --mode dynamic, which need no data."
)


def graphs_at_top(folder: Path) -> dict[str, Path]:
    """By name: the .onnx files of the folder itself, or else of its onnx/."""
    for home in (folder, folder / "onnx"):
        if is_folder(home) and (graphs := graphs_in(home)):
            return {graph.name: graph for graph in graphs}
    return {}


def graphs_in(folder: Path) -> list[Path]:
    return [path for path in listing(folder) if path.suffix == ".onnx"]


def only_graph(root: Path) -> Path | None:
    """A file itself; in a folder, model.onnx, its float16 variant, or the only .onnx file."""
    if not is_folder(root):
        return root
    graphs = graphs_at_top(root)
    if len(graphs) == 1:
        return next(iter(graphs.values()))
    return graphs.get("model.onnx") or graphs.get("model_fp16.onnx")
