"""Tell an export that generates by its files' names, which are Optimum's."""

from pathlib import Path

from quantcli.config import Config
from quantcli.data.companions import Companions
from quantcli.data.reading import Reading
from quantcli.data.texts.windows import continues_text
from quantcli.errors import InputError
from quantcli.files import is_folder
from quantcli.graph.load import load_model
from quantcli.pipeline.subjects import separate_graphs
from quantcli.pipeline.subjects.data_paths import DataPaths
from quantcli.pipeline.subjects.generation.export import GeneratingExport
from quantcli.pipeline.subjects.layout import graphs_at_top, only_graph
from quantcli.pipeline.subjects.one_graph import OneGraph
from quantcli.pipeline.subjects.subject import Subject

_ENCODER = "encoder_model.onnx"
_DECODERS = (  # in Optimum's order of preference
    ("decoder_model_merged.onnx",),
    ("decoder_model.onnx", "decoder_with_past_model.onnx"),
    ("decoder_model.onnx",),
)


def find(root: Path, config: Config, data: DataPaths) -> list[Subject]:
    encoder, decoders = _graphs(root) if is_folder(root) else (None, [])
    if not decoders:
        return []
    paths = [encoder, *decoders] if encoder else decoders
    generates = config.task in ("auto", "generation")
    if len(paths) > 1 and not generates:
        raise InputError(
            f"--task {config.task}: {root} holds several graphs, which are judged by what they "
            "generate. Leave --task out, or give one .onnx file."
        )
    sources = tuple(map(load_model, paths))
    if len(paths) == 1 and config.task != "generation":
        reading = Reading(sources[0].model, [], config, paths[0])
        if not (generates and continues_text(reading)):
            return [OneGraph(root, sources, config)]  # here, to spare loading it again
    companions = Companions.beside(decoders[0], config)
    export = GeneratingExport(root, sources, config, encoder is not None, companions)
    try:
        _ = export.decoder_inputs
    except InputError:
        if not data.needs_a_loop:  # its graphs can still be taken one by one
            return separate_graphs.find(root, config, data)
    return [export]


def _graphs(folder: Path) -> tuple[Path | None, list[Path]]:
    """The encoder, if any, and the files of what may be a decoder."""
    graphs = graphs_at_top(folder)
    for names in _DECODERS:
        if all(name in graphs for name in names):
            return graphs.get(_ENCODER), [graphs[name] for name in names]
    only = only_graph(folder)
    return None, [only] if only else []
