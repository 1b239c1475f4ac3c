"""Compare a plan with the kernels that the runtime really runs."""

from collections.abc import Iterable, Iterator, Mapping

from quantcli.graph.layers import Layer
from quantcli.graph.operators import is_integer_kernel
from quantcli.planning.plan import Plan


def kernel_warnings(
    plan: Plan, layers: Iterable[Layer], kernels: Mapping[str, str]
) -> Iterator[str]:
    """`kernels` gives the operator that runs each layer, by name, where the runtime shows it."""
    in_float: dict[str, str] = {}
    on_integers: dict[str, str] = {}
    for layer in layers:
        if layer.kind != "table" and (kernel := kernels.get(layer.name)):
            format = plan.layers[layer.key].format
            planned = bool(format.ranges) or format.blocked
            if planned != is_integer_kernel(kernel):
                (in_float if planned else on_integers)[layer.name] = kernel
    if in_float:
        yield (
            f"{len(in_float)} layer(s) planned for integer kernels run in float, so they lose "
            f"accuracy and gain no speed. {_first(in_float)} A rule can set them to int8-weights."
        )
    if on_integers:
        yield (
            f"{len(on_integers)} layer(s) planned for float run on integer kernels, with weights "
            f"that the runtime rounds coarsely. {_first(on_integers)} Exclude the layer before "
            "each one too."
        )


def _first(kernels: Mapping[str, str]) -> str:
    name, kernel = next(iter(kernels.items()))
    return f"The first is {name}, as {kernel}."
