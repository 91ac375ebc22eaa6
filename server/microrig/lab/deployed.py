"""What `rig.deploy` gives a test: the device, and assertions about the model on it."""

from __future__ import annotations

import re
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from microrig.device import Measurement
from microrig.errors import UsageError
from microrig.lab.pool import Session
from microrig.workflow.checking import check_outputs
from microrig.workflow.deploying import source_kind
from microrig.workflow.inputs import random_cases

Arrays = Mapping[str, NDArray[Any]]

_RANDOM_CASES = 4


class DeployedModel:
    """Has everything that `project.connect()`'s device has."""

    def __init__(self, session: Session, report: Mapping[str, Any], source: Path) -> None:
        #: The board's name in the lab, or else its type.
        self.name: str = session.unit.name if session.unit else report["board"]
        self._device = session.device
        self._flashed = session.flashed
        self._report = report
        self._source = source

    def __getattr__(self, name: str) -> Any:
        return getattr(self._device, name)

    def assert_matches_reference(self, inputs: Arrays | Sequence[Arrays] | None = None) -> None:
        """Runs one case, several, or seeded random ones, as `microrig run --check` does."""
        __tracebackhide__ = True
        if source_kind(self._source) != "model":
            raise UsageError(
                "The reference interpreter needs the .tflite or .onnx file. Deploy that."
            )
        cases: Sequence[Arrays]
        if inputs is None:
            cases = list(random_cases(self._device.inputs, _RANDOM_CASES))
        else:
            cases = [inputs] if isinstance(inputs, Mapping) else inputs
        if not cases:
            raise UsageError("There is no case to compare.")
        outputs = [self._device.run(case) for case in cases]
        check = check_outputs(self._device, self._source, cases, outputs)
        if not check.passed:
            raise AssertionError(f"On {self.name}: {check.message}")

    def assert_within(
        self,
        *,
        seconds: float | None = None,
        instructions: int | None = None,
        flash_bytes: int | None = None,
        ram_bytes: int | None = None,
    ) -> None:
        """Budgets for the last run and the model's size. Warns of one that cannot be checked."""
        __tracebackhide__ = True
        given = {
            "seconds": seconds,
            "instructions": instructions,
            "flash_bytes": flash_bytes,
            "ram_bytes": ram_bytes,
        }
        budgets = {name: budget for name, budget in given.items() if budget is not None}
        if not budgets:
            raise UsageError(f"Give at least one budget: {', '.join(given)}.")
        if self._device.last_run is None and budgets.keys() & {"seconds", "instructions"}:
            self._device.run(next(iter(random_cases(self._device.inputs))))
        figures = {**self._report, **self._figures()}
        over = []
        for name, budget in budgets.items():
            if figures.get(name) is None:
                warnings.warn(
                    f"{self.name} cannot tell {name}, so that budget is not checked.", stacklevel=2
                )
            elif figures[name] > budget:
                over.append(f"{name} is {figures[name]:,}, over the budget of {budget:,}")
        if over:
            raise AssertionError(f"On {self.name}: {'; '.join(over)}.")

    def assert_logged(self, pattern: str) -> re.Match[str]:
        """Searches the device's log so far for a regular expression."""
        __tracebackhide__ = True
        match = re.search(pattern, "\n".join(self._device.logs), re.MULTILINE)
        if match is None:
            raise AssertionError(f"The log of {self.name} has nothing that matches {pattern!r}.")
        return match

    def _figures(self) -> dict[str, Any]:
        run: Measurement | None = self._device.last_run
        return {
            "name": self.name,
            "executed_on": self._report["executed_on"],
            "flashed": self._flashed,
            "seconds": run and run.seconds,
            "instructions": run and run.instructions,
        }
