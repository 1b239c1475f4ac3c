"""Where a target's models are judged: in its own runtime, as far as this machine allows."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import ClassVar, TypeVar

import onnx_ir as ir

from quantcli.arrays import Batch
from quantcli.errors import InputError, TargetError
from quantcli.graph.draws import is_random, with_fixed_draws
from quantcli.graph.load import load_model
from quantcli.report_types import OperatorTime, RuntimeInfo
from quantcli.runtimes import Kernels, Runtime, Session
from quantcli.runtimes.ort import OnnxRuntime
from quantcli.runtimes.ort.half import with_half_rounding
from quantcli.runtimes.ort.options import simulate_quantization
from quantcli.runtimes.ort.profile import operator_times
from quantcli.runtimes.ort.releases import needs, release_text

T = TypeVar("T")
Shapes = Mapping[str, Sequence[int]]  # by input name


@dataclass(frozen=True)
class TargetRuntime:
    """ONNX Runtime, which is always at hand. A `label` names the model in errors."""

    provider: str = "cpu"
    threads: int | None = None
    computes_in_half: bool = False

    is_reference: ClassVar[bool] = True  # it is the runtime that gives the float model's answers

    def reference(self, label: object) -> OnnxRuntime:
        """For the float model's answers."""
        return OnnxRuntime(label, self.provider, self.threads)

    def simulator(self, label: object) -> OnnxRuntime:
        """It gives the target's results on any machine, so a search judges in it."""
        return self.reference(label)

    def own(self, label: object) -> Runtime | None:
        """The target's own runtime, if it can run models here."""
        return self.reference(label)

    def for_timing(self, label: object) -> Runtime:
        """The target's own if its speed means something, and else ONNX Runtime."""
        own = None if self.untimed else self.own(label)
        return own or self.reference(label)

    def kernels(self, model: ir.Model | Path, label: object) -> Kernels | None:
        own = self.own(label)
        return own.kernels(model) if own else None

    def for_error(self, model: ir.Model | Path, label: object, kernels: Kernels | None) -> Session:
        """The session of `kernels`, unless its results would mislead."""
        if isinstance(model, Path):
            model = load_model(model).model
        if kernels and self._runs_faithfully(label) and not is_random(model):
            return kernels.session
        if self.computes_in_half:
            model = with_half_rounding(model)
        return self.simulator(label).open(with_fixed_draws(model))

    def operator_times(
        self, model: ir.Model, label: object, batches: Sequence[Batch]
    ) -> list[OperatorTime]:
        return operator_times(model, self.reference(label), batches)

    def describe(self, models: Sequence[ir.Model], shapes: Shapes, label: object) -> RuntimeInfo:
        """Where the figures for `models` come from. It may raise a TargetError."""
        info = self.reference(label).info
        info["needs"] = release_text(max(needs(model)[0] for model in models))
        return info

    def trying(self, check: Callable[["TargetRuntime"], T]) -> T:
        """Run `check`, and again with a stand-in if the runtime refuses the model."""
        return check(self)

    def require_timing(self) -> None:
        """Refuse --min-speedup, before any work is done, if speed cannot be measured."""

    @property
    def untimed(self) -> str | None:
        """Why there is no speed to show as the target's; None if there is."""
        return None

    @property
    def doubts(self) -> list[str]:
        """Why a good score here would not show a good model."""
        return []

    @property
    def warnings(self) -> list[str]:
        return []

    def _runs_faithfully(self, label: object) -> bool:
        """A CPU computes float16 in float32, which hides its rounding."""
        return not self.computes_in_half and self.simulator(label) == self.reference(label)


@dataclass(frozen=True)
class VendorRuntime(TargetRuntime):
    """Another runtime. If it is missing, or refuses a model, ONNX Runtime simulates it."""

    refusal: str | None = None  # what it said, if it could not take the model

    is_reference = False
    title: ClassVar[str]
    module: ClassVar[str]  # shows that it is installed
    extra: ClassVar[str]  # installs it
    never_timed: ClassVar[str | None] = None  # why even an installed one gives no speed

    def start(self, label: object) -> Runtime | None:
        """The installed runtime; None if it cannot run a model on a CPU."""
        return None

    @property
    def is_at_hand(self) -> bool:
        return self.refusal is None and find_spec(self.module) is not None

    def simulator(self, label: object) -> OnnxRuntime:
        return self.reference(label).adjusted(simulate_quantization)

    def own(self, label: object) -> Runtime | None:
        return self.start(label) if self.is_at_hand else None

    def describe(self, models: Sequence[ir.Model], shapes: Shapes, label: object) -> RuntimeInfo:
        # A random model is judged with fixed draws, which only the simulator has.
        own = None if any(map(is_random, models)) else self.own(label)
        return (own or self.reference(label)).info

    def trying(self, check: Callable[[TargetRuntime], T]) -> T:
        try:
            return check(self)
        except TargetError as error:
            return check(replace(self, refusal=str(error)))

    def require_timing(self) -> None:
        if self.untimed:
            mend = "Time it on the device" if self.never_timed else f"Run {self._install_command}"
            raise InputError(
                f"--min-speedup: cannot be measured for {self.title}, because {self.untimed}. "
                f"{mend}, or drop the gate."
            )

    @property
    def untimed(self) -> str | None:
        if self.never_timed or self.is_at_hand:
            return self.never_timed
        return self.doubts[0] if self.refusal else f"{self.title} is not installed"

    @property
    def doubts(self) -> list[str]:
        return [f"{self.title} refused the model"] if self.refusal else []

    @property
    def warnings(self) -> list[str]:
        if self.is_at_hand:
            return []
        stand_in = "The error shown is ONNX Runtime's simulation, and no speed is shown."
        if self.refusal:
            return [f"{self.refusal.rstrip('.')}. {stand_in}"]
        return [
            f"{self.title} is not installed. {stand_in} To check the model there: "
            f"{self._install_command}."
        ]

    @property
    def _install_command(self) -> str:
        return f"pip install 'quantcli[{self.extra}]'"

    def _runs_faithfully(self, label: object) -> bool:
        return True
