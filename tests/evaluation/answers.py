"""Judge outputs that were made in NumPy, as if two models had given them."""

from dataclasses import dataclass

import onnx
import onnx_ir as ir
from onnx import helper

from quantcli.data.companions import Companions
from quantcli.evaluation.criteria import Criteria
from quantcli.evaluation.measure import EvalSet, evaluate
from quantcli.evaluation.tasks.evidence import Evidence
from quantcli.progress import silent


def criteria_for(batch, outputs, last="Identity", task="auto", folder=None, metadata=None):
    """Those of a model whose outputs come from `last`: an operator, or one for each output."""
    lasts = last if isinstance(last, dict) else dict.fromkeys(outputs, last)
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape)
        for name, a in batch.items()
    ]
    nodes = [helper.make_node(lasts.get(k, "Identity"), [inputs[0].name], [k]) for k in outputs]
    ports = [helper.make_tensor_value_info(k, onnx.TensorProto.FLOAT, None) for k in outputs]
    model = helper.make_model(helper.make_graph(nodes, "g", inputs, ports))
    helper.set_model_props(model, metadata or {})
    companions = Companions.beside(folder, as_hints=True)
    return Criteria.of(Evidence(ir.from_proto(model), [batch], [outputs], companions), task)


@dataclass
class Replay:
    outputs: list

    def run(self, batch):
        return self.outputs.pop(0)


def evaluated(criteria, batches, wanted, found, show=0, **eval_set):
    """Each of the three is a list, with an entry for each batch."""
    data = EvalSet([(batch, ["data"]) for batch in batches], len(batches), **eval_set)
    return evaluate([Replay(list(wanted)), Replay(list(found))], data, criteria, show, silent)
