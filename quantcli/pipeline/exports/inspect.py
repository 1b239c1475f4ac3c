"""Describe an export's graphs in one report."""

import shlex
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path

from quantcli.config import Config
from quantcli.errors import InputError
from quantcli.evaluation.structure import takes_images
from quantcli.files import PathLike, check_outputs
from quantcli.graph.signature import ids_port, input_ports
from quantcli.pipeline import inspect as one_file
from quantcli.pipeline.exports.driver import DecoderInputs
from quantcli.pipeline.exports.layout import open_export
from quantcli.pipeline.exports.reports import add_graph
from quantcli.pipeline.libraries import with_custom_ops
from quantcli.report.common import new_report
from quantcli.report.write import report_paths, write_reports
from quantcli.report_types import Report, Structure, WeightInfo, is_float_layer


@with_custom_ops
def inspect(path: PathLike, config: Config | None = None) -> Report:
    config = config or Config()
    export = open_export(path, config)
    if isinstance(export, Path):
        return one_file.inspect(export, config)
    paths = report_paths(config, None, "inspect")
    check_outputs(paths, export.files)
    report, structures = new_report("inspect", config), {}
    report["model"], report["layers"] = export.info, []
    for source in export.sources:
        part = new_report("inspect", config)
        one_file.add_model(part, source, config)
        add_graph(report, part, source)
        structures[source.path.name] = part["structure"]
    try:
        DecoderInputs(export)
    except InputError as error:
        report["warnings"].append(str(error))
    inputs = input_ports(export.sources[0].model)
    kind = "text" if ids_port(inputs) else "images" if takes_images(inputs) else "audio"
    report["structure"] = _together(structures, f"Files of {kind}; the decoder's inputs follow.")
    folder = shlex.quote(str(export.folder))
    report["advice"] = [
        f"quantcli quantize {folder} --data {kind}/ -o quantized/"
        if all(map(is_float_layer, report["layers"]))
        else f"quantcli compare FLOAT/ {folder} --data {kind}/"
    ]
    write_reports(report, paths)
    return report


def _together(parts: Mapping[str, Structure], data_needed: str) -> Structure:
    first, named = next(iter(parts.values())), parts.items()
    largest: list[WeightInfo] = [
        {**w, "name": f"{name}:{w['name']}"} for name, s in named for w in s["largest"]
    ]
    return Structure(
        producer=first["producer"],
        opsets={domain: n for s in parts.values() for domain, n in s["opsets"].items()},
        metadata=first["metadata"],
        inputs=[{**p, "name": f"{name}:{p['name']}"} for name, s in named for p in s["inputs"]],
        outputs=[{**p, "name": f"{name}:{p['name']}"} for name, s in named for p in s["outputs"]],
        data_needed=[data_needed],
        operators=_summed(s["operators"] for s in parts.values()),
        parameters=sum(s["parameters"] for s in parts.values()),
        bytes_by_type=_summed(s["bytes_by_type"] for s in parts.values()),
        bytes_by_operator=_summed(s["bytes_by_operator"] for s in parts.values()),
        largest=sorted(largest, key=lambda weight: -weight["bytes"])[: len(first["largest"])],
    )


def _summed(counts: Iterable[Mapping[str, int]]) -> dict[str, int]:
    return dict(sum(map(Counter, counts), Counter[str]()).most_common())
