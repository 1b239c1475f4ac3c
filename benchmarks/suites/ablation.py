"""What each algorithm adds: the default without it, and `--effort thorough`."""

from collections.abc import Iterator
from typing import get_args

from benchmarks.bench import Bench
from benchmarks.tables import table
from quantcli.config.quantization import Algorithm

WORKLOADS = ["resnet50", "minilm", "distilbert", "vit", "ocr", "detr", "reranker", "wav2vec2"]
# AdaRound is no part of the default, so it is taken out of `thorough` instead.
VARIANTS = {
    "quantcli": "",
    **{f"without-{n}": f"--without {n}" for n in get_args(Algorithm) if n != "adaround"},
    "thorough": "--effort thorough",
    "thorough-without-adaround": "--effort thorough --without adaround",
}
# The others change only numbers, not which kernels run.
TIMED = ["quantcli", "without-folding", "without-equalization", "without-guard"]


def tables(bench: Bench) -> Iterator[str]:
    for workload in ["sample", *bench.chosen(WORKLOADS, default=["resnet50", "minilm", "ocr"])]:
        rows = {}
        for tool, flags in VARIANTS.items():
            with bench.attempt(f"{workload}/{tool}"):
                rows[tool] = bench.quantize(workload, tool, flags) | bench.accuracy(workload, tool)
        if timed := [tool for tool in TIMED if tool in rows]:
            for tool, speed in bench.speed(workload, timed).items():
                rows[tool] |= speed
        yield table(f"What each algorithm adds on {workload}", "variant", rows)
