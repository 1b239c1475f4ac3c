"""Tell an export that generates from any other folder."""

from collections.abc import Sequence
from pathlib import Path

import onnx
import onnx_ir as ir

from quantcli.config import Config
from quantcli.data.companions import Companions
from quantcli.data.reading import Reading
from quantcli.data.texts.windows import continues_text
from quantcli.errors import InputError
from quantcli.files import is_folder, listing
from quantcli.graph.load import load_model
from quantcli.pipeline.subjects import separate_graphs
from quantcli.pipeline.subjects.data_paths import DataPaths
from quantcli.pipeline.subjects.generation.embedding import embeddings_port
from quantcli.pipeline.subjects.generation.export import GeneratingExport
from quantcli.pipeline.subjects.generation.files import export_files
from quantcli.pipeline.subjects.one_graph import OneGraph
from quantcli.pipeline.subjects.subject import Subject


def find(root: Path, config: Config, data: DataPaths) -> list[Subject]:
    files = export_files(root) if is_folder(root) else None
    if files is None:
        return []
    paths = [path for path in (files.encoder, files.embedder, *files.decoders) if path]
    generates = config.task in ("auto", "generation")
    if len(paths) > 1 and not generates:
        raise InputError(
            f"--task {config.task}: {root} holds several graphs, which are judged by what they "
            "generate. Leave --task out, or give one .onnx file."
        )
    sources = tuple(map(load_model, paths))
    if (root / "genai_config.json").is_file():
        for source in sources:
            _forget_inferable_shapes(source.model)
    takes_embeddings = embeddings_port(sources[-1]) is not None
    if len(paths) == 1 and config.task != "generation":
        reading = Reading(sources[0].model, [], config, paths[0])
        is_fed_directly = takes_embeddings and _holds_arrays(data.given or data.judged)
        if is_fed_directly or not (generates and continues_text(reading)):
            return [OneGraph(root, sources, config)]  # here, to spare loading it again
    export = GeneratingExport(root, sources, config, files, Companions.beside(paths[-1], config))
    if not data.needs_a_loop:  # its graphs can also be taken one by one
        has_recording_of_embeddings = takes_embeddings and data.given
        if files.unused or has_recording_of_embeddings or not _can_be_driven(export):
            return separate_graphs.find(root, config, data)
    return [export]


def _forget_inferable_shapes(model: ir.Model) -> None:
    """The builder notes shapes by hand, some wrongly, and ONNX Runtime sizes buffers by them."""
    for node in model.graph.all_nodes():
        if not node.domain and onnx.defs.has(node.op_type):
            for value in node.outputs:
                if not value.is_graph_output():
                    value.shape = None


def _can_be_driven(export: GeneratingExport) -> bool:
    try:
        _ = export.decoder_inputs
    except InputError:
        return False
    return True


def _holds_arrays(places: Sequence[str]) -> bool:
    paths = [Path(place).expanduser() for place in places]
    files = (file for path in paths for file in (listing(path) if is_folder(path) else [path]))
    return any(file.suffix in (".npz", ".npy") for file in files)
