"""ONNX Runtime on a CPU with VNNI, whose sums do not saturate: weights take their full range."""

from dataclasses import replace

from quantcli.planning.targets import ort_cpu
from quantcli.planning.targets.ort_prices import VNNI
from quantcli.runtimes.ort import OnnxRuntime
from quantcli.runtimes.target_runtime import TargetRuntime


class _Runtime(TargetRuntime):
    def simulator(self, label: object) -> OnnxRuntime:
        return self.reference(label).without_saturation()

    @property
    def warnings(self) -> list[str]:
        if self.simulator("") == self.reference(""):
            return []
        return [
            "This CPU has no VNNI, and would run the model wrongly. Any error shown is that on "
            "a CPU with VNNI. For a model that is right everywhere, use --target ort-cpu."
        ]


TARGET = replace(ort_cpu.TARGET, runtime=_Runtime, limit=lambda layer: "full", cost_tables=(VNNI,))
