"""Outputs whose rows a TopK has put in order, so that near ties swap places."""

import math

import numpy as np
import onnx_ir as ir

from quantcli.arrays import Array
from quantcli.evaluation.tasks.evidence import ending_nodes
from quantcli.graph.edit import name_of

_LEADING_SHARE = 0.75  # the rows after these may lose their places to near misses


def sorted_outputs(model: ir.Model) -> frozenset[str]:
    names = map(name_of, model.graph.outputs)
    return frozenset(
        name for name in names if any(node.op_type == "TopK" for node in ending_nodes(model, name))
    )


def unsorted_source(model: ir.Model, output: str) -> str | None:
    """The table that a sorted output's rows were picked from."""
    pick = ending_nodes(model, output)[0]
    table = pick.inputs[0] if pick.op_type.startswith("Gather") else None
    return name_of(table) if table is not None and table.producer() is not None else None


def matched_rows(wanted: Array, found: Array) -> tuple[Array, Array]:
    """Each sample's leading rows, and the nearest row of the other model's for each."""
    from scipy.optimize import linear_sum_assignment  # slow to import

    leading = wanted[:, : math.ceil(_LEADING_SHARE * wanted.shape[1])]
    matched = []
    for ours, theirs in zip(leading, found, strict=True):
        rivals = _finite_rows(theirs)
        distances = np.square(rivals).sum(1) - 2 * _finite_rows(ours) @ rivals.T
        _, partners = linear_sum_assignment(distances)
        matched.append(theirs[partners])
    return leading, np.array(matched)


def _finite_rows(rows: Array) -> Array:
    flat: Array = np.nan_to_num(rows.reshape(len(rows), -1).astype(np.float32))
    return flat.astype(np.float64)
