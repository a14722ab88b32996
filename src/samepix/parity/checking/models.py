"""Checks a model: in four stages against its CPU result, or against another model."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from samepix.errors import InputError
from samepix.models import Model, loaded_model_of
from samepix.models.engine import is_torch_module
from samepix.models.loaded import LoadedModel, Outputs
from samepix.parity.checking.bisection import first_node
from samepix.parity.checking.calls import Inputs, ModelCall, outputs_by_image, rows_like
from samepix.parity.checking.expectations import Expectation, expectation, is_arrays, on_reference
from samepix.parity.checking.pixels import PixelCheck
from samepix.parity.checking.samples import by_image, has_several_rows, needs_whole_batch
from samepix.parity.checking.stage_comparison import StageComparison
from samepix.parity.checking.tolerances import UserTolerance
from samepix.parity.diagnosis import Diagnosis
from samepix.parity.report import Report
from samepix.parity.report.stage import LIVE, MODEL, OUTPUTS, ROUND_TRIP
from samepix.testing.evidence import Tolerance
from samepix.testing.host_arrays import Arrays, HostArray, listed

Rows = dict[str, list[HostArray]]
_FLOAT32, _FLOAT16 = Tolerance(1e-3, 1e-3), Tolerance(0.05, 0.05, 0.03)
_MEANINGS = {
    MODEL: "the model is the cause: it gives a different result from the same input",
    ROUND_TRIP: "the model agrees on the CPU's input, but not on its own input, which is within "
    "the tolerance. Either it magnifies that small difference, or the trip through the host "
    "changes the input",
    LIVE: "the hand-off is the cause: the model agrees on a copy of its input, but not on the "
    "buffer that the pipeline wrote",
}


class _OutputCheck:
    """One stage of a model, with a comparison for each of its outputs."""

    def __init__(
        self, name: str, model: LoadedModel, other: LoadedModel, against: str, asked: UserTolerance
    ) -> None:
        self.name, self.model, self._other, self._against = name, model, other, against
        self._asked = asked
        self._lowered = {model.settings.precision, other.settings.precision} != {"float32"}
        self._searched = False
        self.comparisons: dict[str, StageComparison] = {}

    def __bool__(self) -> bool:
        return all(self.comparisons.values())

    def add(self, call: ModelCall, live: Outputs, actual: Outputs, expected: Outputs) -> None:
        if len(actual) != len(expected):
            raise InputError(
                f"the model gives {list(actual)} and {self._against} gives {list(expected)}, and "
                "they are compared in order",
                hint="pick the same number of each with outputs=[...]",
            )
        images = len(call.sample.cases)
        sides = (outputs_by_image(each, live, images) for each in (actual, expected))
        for name, other, ours, theirs in zip(actual, expected, *sides, strict=True):
            against = self._against if name == other else f"{other!r} of {self._against}"
            tolerances = [self._tolerance(*pair) for pair in zip(ours, theirs, strict=False)]
            self._comparison(name, against).add(call.sample, ours, theirs, tolerances)

    def run_stage(self, call: ModelCall, live: Outputs, rows: Rows, wanted: Outputs | str) -> None:
        """Compare the stage's outputs with the CPU's, or record why there are none of those."""
        if isinstance(wanted, str):
            for name in live:
                self._comparison(name, self._against).totals.refuse(wanted)
            return
        self.add(call, live, live if self.name == LIVE else call.fed(self.model, rows), wanted)
        if self.name == MODEL:
            self.search(partial(call.fed, rows=rows))

    def search(self, call: Callable[[LoadedModel], object]) -> None:
        """Look for the first node that differs, on the first call that fails."""
        for index, each in enumerate(self.comparisons.values()):
            if not (each or self._searched):
                self._searched = True
                noise = (_FLOAT16 if self._lowered else _FLOAT32).rtol
                each.culprit = first_node(
                    self.model, self._other, call, index, self._tolerance, noise
                )

    @property
    def culprit(self) -> str | None:
        return next((w.culprit for w in self.comparisons.values() if w.culprit and not w), None)

    def _comparison(self, value: str, against: str) -> StageComparison:
        new = StageComparison(self.name, self.model.device, against, value)
        return self.comparisons.setdefault(value, new)

    def _tolerance(self, actual: Arrays, expected: Arrays) -> Tolerance:
        """Return an output's tolerance. Integers are exact, and small values get a small ``atol``.

        Outliers are a fraction of the values that are not near zero, or a lost sparse map would
        pass.
        """
        rows = listed(expected)
        if not any("float" in row.dtype for row in rows):
            return self._asked.over(Tolerance())
        has_float16 = any(row.dtype.endswith("float16") for row in (*rows, *listed(actual)))
        atol, rtol, outliers = _FLOAT16 if has_float16 or self._lowered else _FLOAT32
        peak = max(np.abs(row.array).max(initial=0, where=np.isfinite(row.array)) for row in rows)
        atol *= min(1.0, float(peak))
        if outliers:
            large = sum(int(np.count_nonzero(np.abs(row.array) > atol)) for row in rows)
            outliers *= large / max(sum(row.array.size for row in rows), 1)
        return self._asked.over(Tolerance(atol, rtol, outliers))


def check_model(
    model: LoadedModel,
    images: Any,
    regions: Any,
    against: Any,
    devices: list[str] | None,
    asked: UserTolerance,
) -> Report:
    models = [model.on(device) for device in devices or [model.device]]
    if isinstance(against, Model):
        inputs = Inputs(model, images, regions, listed=False)
        return _two_models(models, loaded_model_of(against), inputs, asked)
    others = _by_pipeline(model, against)
    inputs = Inputs(model, images, regions, listed=any(map(is_arrays, others.values())))
    expectations = {
        name: expectation(others.get(name), pipe, partial(inputs.whole, name))
        for name, pipe in model.pipelines.items()
    }
    return _four_stages(models, inputs, expectations, asked)


def _four_stages(
    models: Sequence[LoadedModel],
    inputs: Inputs,
    expectations: Mapping[str, Expectation],
    asked: UserTolerance,
) -> Report:
    cpu, pixels = _on_the_cpu(models[0]), _pixel_checks(models, expectations, asked)
    names = (MODEL, ROUND_TRIP, LIVE) if pixels else (MODEL, LIVE)
    checks = [
        {name: _OutputCheck(name, model, cpu, "the CPU's result", asked) for name in names}
        for model in models
    ]
    count = 0
    for call in inputs.calls(_whole(pixels)):
        expected = {name: each.results(call.piped[name]) for name, each in expectations.items()}
        wanted: Outputs | str | None = None
        for model, stages in zip(models, checks, strict=True):
            live = call.live(model)  # first, before a download can hide a race
            own, theirs = _compare_pixels(call, model, pixels, expected)
            wanted = _cpu_result(call, cpu, theirs) if wanted is None else wanted
            for name, check in stages.items():
                check.run_stage(call, live, theirs if name == MODEL else own, wanted)
        count += len(call.sample.cases) if pixels else len(next(iter(live.values())))
    of_pixels, diagnosis = _explained(pixels)
    findings, comparisons = [], []
    for model, stages in zip(models, checks, strict=True):
        first = [check.comparisons[model.device] for check in pixels.values()]
        comparisons += first + _comparisons_of(stages.values())
        findings += _meaning(model.device, all(first), stages)
    return Report([each.stage() for each in comparisons], count, findings + of_pixels, diagnosis)


def _compare_pixels(
    call: ModelCall,
    model: LoadedModel,
    pixels: Mapping[str, PixelCheck],
    expected: Mapping[str, list[Arrays]],
) -> tuple[Rows, Rows]:
    """Compare the preprocessing. Return the device's input and the CPU's, both on the host."""
    own, theirs = {}, {}
    for name, check in pixels.items():
        sample = call.piped[name]
        batch = sample.batch(check.pipe, model.device)
        results = by_image(batch, batch.source_index, len(sample.cases))
        several = has_several_rows(batch.source_index, len(sample.cases))
        check.add(sample, results, expected[name], model.device)
        own[name] = rows_like(results, results, several)
        theirs[name] = rows_like(expected[name], results, several)
    return own, theirs


def _cpu_result(call: ModelCall, cpu: LoadedModel, rows: Rows) -> Outputs | str:
    """Return the CPU's outputs, or the reason why there are none."""
    try:
        return call.fed(cpu, rows)
    except InputError as error:
        return f"there is no CPU result: {error.reason}"


def _meaning(device: str, pixels_agree: bool, stages: Mapping[str, _OutputCheck]) -> list[str]:
    """Explain the first failing stage, unless a difference in the preprocessing accounts for it."""
    first = next((check for check in stages.values() if not check), None)
    if first is None:
        return []
    compared = any(each.totals.evidence().compared for each in first.comparisons.values())
    if pixels_agree or (first.name == MODEL and compared):
        node = "" if first.culprit is None else f" It begins at {first.culprit}."
        return [f"On {device}, {_MEANINGS[first.name]}.{node}"]
    if compared:
        return [f"On {device}, the model itself agrees; its results differ because its input does."]
    return []


def _two_models(
    models: Sequence[LoadedModel], other: LoadedModel, inputs: Inputs, asked: UserTolerance
) -> Report:
    pairs = zip(models[0].pipelines.items(), other.pipelines.values(), strict=False)
    label = "the other model's pipeline"
    expectations = {name: on_reference(theirs, label) for (name, _), theirs in pairs}
    pixels = _pixel_checks(models, expectations, asked)
    checks = [_OutputCheck(OUTPUTS, model, other, "the other model", asked) for model in models]
    count = 0
    for call in inputs.calls(_whole(pixels)):
        wanted = call.live(other)
        expected = {name: each.results(call.piped[name]) for name, each in expectations.items()}
        for check in checks:
            live = call.live(check.model)
            check.add(call, live, live, wanted)
            check.search(call.live)
            _compare_pixels(call, check.model, pixels, expected)
        count += len(call.sample.cases) if call.piped else len(next(iter(wanted.values())))
    comparisons = _comparisons_of(checks)
    if all(comparisons):  # two models may reach the same result from different inputs
        return Report([each.stage() for each in comparisons], count)
    of_pixels, diagnosis = _explained(pixels)
    located = [check for check in checks if check.culprit]
    findings = [f"On {x.model.device}, the models diverge at {x.culprit}." for x in located]
    comparisons = _comparisons_of(pixels.values()) + comparisons
    return Report([each.stage() for each in comparisons], count, findings + of_pixels, diagnosis)


def _pixel_checks(
    models: Sequence[LoadedModel], expectations: Mapping[str, Expectation], asked: UserTolerance
) -> dict[str, PixelCheck]:
    devices, pipelines = [model.device for model in models], models[0].pipelines
    several = len(pipelines) > 1
    return {
        name: PixelCheck(pipelines[name], each, devices, asked, name if several else None)
        for name, each in expectations.items()
    }


def _comparisons_of(checks: Iterable[PixelCheck | _OutputCheck]) -> list[StageComparison]:
    return [each for check in checks for each in check.comparisons.values()]


def _whole(pixels: Mapping[str, PixelCheck]) -> bool:
    pipes = [pipe for check in pixels.values() for pipe in (check.pipe, check.expectation.pipe)]
    return any(needs_whole_batch(pipe) for pipe in pipes if pipe)


def _explained(pixels: Mapping[str, PixelCheck]) -> tuple[list[str], Diagnosis | None]:
    """Return the findings and the first diagnosis. Other diagnoses become findings."""
    findings, first = [], None
    for name, check in pixels.items():
        found, diagnosis = check.explain()
        if first and diagnosis:
            found += [f"Cause: {cause.text}. Fix: {cause.fix}" for cause in diagnosis.causes]
        findings += [f"{name!r}: {text}" for text in found] if len(pixels) > 1 else found
        first = first or diagnosis
    return findings, first


def _by_pipeline(model: LoadedModel, against: Any) -> Mapping[str, Any]:
    names = list(model.pipelines)
    if against is None:
        return {}
    if not names:
        raise InputError("against replaces the preprocessing, and this model has none")
    if not isinstance(against, Mapping):
        if len(names) > 1:
            raise InputError(f"the model has pipelines for {names}, so against must be a dict")
        return {names[0]: against}
    for name in against.keys() - names:
        raise InputError(f"against names {name!r}, but the model has pipelines for {names}")
    return against


def _on_the_cpu(model: LoadedModel) -> LoadedModel:
    """Load the model in float32 with its default engine. Only torch's options are kept."""
    pipes, outputs = model.pipelines or None, model.settings.outputs
    options = model.settings.options if is_torch_module(model.source) else None
    return LoadedModel(model.source, pipes, "cpu", outputs=outputs, options=options)
