"""The check of a model: in four stages against its CPU result, or against another model."""

import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from samepix.errors import InputError
from samepix.models import Model, Outputs
from samepix.parity.checking.bisection import first_node
from samepix.parity.checking.calls import Inputs, ModelCall, outputs_by_image, rows_like
from samepix.parity.checking.expecting import Expectation, expectation, is_arrays
from samepix.parity.checking.pixels import PixelCheck
from samepix.parity.checking.samples import by_image, has_several_rows, needs_whole_batch
from samepix.parity.checking.tolerances import Asked
from samepix.parity.checking.watching import Watch
from samepix.parity.diagnosis import Diagnosis
from samepix.parity.report import Report
from samepix.parity.report.stage import LIVE, MODEL, OUTPUTS, ROUND_TRIP
from samepix.testing.evidence import Tolerance
from samepix.testing.host_arrays import Held, HostArray, listed

_SINGLE, _HALF = Tolerance(1e-3, 1e-3), Tolerance(0.05, 0.05, 0.03)
_MEANINGS = {
    MODEL: "the model is at fault: it gives another result from the same input",
    ROUND_TRIP: "the model agrees on the CPU's input, but not on its own input, which is within "
    "the tolerance. Either it magnifies that small difference, or the trip through the host "
    "changes the input",
    LIVE: "the hand-off is at fault: the model agrees on a copy of its input, but not on the "
    "buffer that the pipeline left for it",
}


class _OutputCheck:
    """One stage of a model, with a comparison for each of its outputs."""

    def __init__(self, name: str, model: Model, other: Model, against: str, asked: Asked) -> None:
        self.name, self.model, self._other, self._against = name, model, other, against
        self._asked = asked
        self._lowered = {model._settings.precision, other._settings.precision} != {"float32"}
        self._searched = False
        self.watches: dict[str, Watch] = {}

    def __bool__(self) -> bool:
        return all(self.watches.values())

    def add(self, call: ModelCall, live: Outputs, actual: Outputs, expected: Outputs) -> None:
        if len(actual) != len(expected):
            raise InputError(
                f"the model gives {list(actual)} and {self._against} gives {list(expected)}, and "
                "they are compared in order",
                hint="pick as many of each with outputs=[...]",
            )
        images = len(call.sample.cases)
        sides = (outputs_by_image(each, live, images) for each in (actual, expected))
        for name, other, ours, theirs in zip(actual, expected, *sides, strict=True):
            against = self._against if name == other else f"{other!r} of {self._against}"
            tolerances = [self._tolerance(*pair) for pair in zip(ours, theirs, strict=False)]
            self._watch(name, against).add(call.sample, ours, theirs, tolerances)

    def refuse(self, live: Outputs, fault: str) -> None:
        for name in live:
            self._watch(name, self._against).tally.refuse(fault)

    def search(self, call: Callable[[Model], object]) -> None:
        """Look for the node at fault, on the first call that fails."""
        for place, watch in enumerate(self.watches.values()):
            if not (watch or self._searched):
                self._searched = True
                noise = (_HALF if self._lowered else _SINGLE).rtol
                watch.culprit = first_node(
                    self.model, self._other, call, place, self._tolerance, noise
                )

    @property
    def culprit(self) -> str | None:
        return next((w.culprit for w in self.watches.values() if w.culprit and not w), None)

    def _watch(self, value: str, against: str) -> Watch:
        return self.watches.setdefault(value, Watch(self.name, self.model._device, against, value))

    def _tolerance(self, actual: Held, expected: Held) -> Tolerance:
        """Integers are exact. Where all values are small, so is the absolute tolerance.

        Outliers are a share of the values that are not near zero, or a sparse map could be lost.
        """
        rows = listed(expected)
        if not any("float" in row.dtype for row in rows):
            return self._asked.over(Tolerance())
        halves = any(row.dtype.endswith("float16") for row in (*rows, *listed(actual)))
        atol, rtol, outliers = _HALF if halves or self._lowered else _SINGLE
        peak = max(np.abs(row.array).max(initial=0, where=np.isfinite(row.array)) for row in rows)
        atol *= min(1.0, float(peak))
        if outliers:
            large = sum(int(np.count_nonzero(np.abs(row.array) > atol)) for row in rows)
            outliers *= large / max(sum(row.array.size for row in rows), 1)
        return self._asked.over(Tolerance(atol, rtol, outliers))


def check_model(
    model: Model, images: Any, regions: Any, against: Any, devices: list[str] | None, asked: Asked
) -> Report:
    twins = [_on(device, model) for device in devices or [model._device]]
    if isinstance(against, Model):
        return _two_models(twins, against, Inputs(model, images, regions, listed=False), asked)
    others = _by_pipeline(model, against)
    inputs = Inputs(model, images, regions, listed=any(map(is_arrays, others.values())))
    expectations = {
        name: expectation(others.get(name), pipe, partial(inputs.whole, name))
        for name, pipe in model._pipelines.items()
    }
    return _four_stages(twins, inputs, expectations, asked)


def _four_stages(
    twins: Sequence[Model], inputs: Inputs, expectations: Mapping[str, Expectation], asked: Asked
) -> Report:
    cpu, pixels = _on_the_cpu(twins[0]), _pixel_checks(twins, expectations, asked)
    names = (MODEL, ROUND_TRIP, LIVE) if pixels else (MODEL, LIVE)
    checks = [
        {name: _OutputCheck(name, twin, cpu, "the CPU's result", asked) for name in names}
        for twin in twins
    ]
    count = 0
    for call in inputs.calls(_whole(pixels)):
        expected = {name: each.results(call.piped[name]) for name, each in expectations.items()}
        wanted: Outputs | str | None = None
        for twin, stages in zip(twins, checks, strict=True):
            live = call.live(twin)  # first, before a download can hide a race
            own, theirs = _compare_pixels(call, twin, pixels, expected)
            wanted = _cpu_result(call, cpu, theirs) if wanted is None else wanted
            _compare_outputs(call, stages, live, own, theirs, wanted)
        count += len(call.sample.cases) if pixels else len(next(iter(live.values())))
    of_pixels, diagnosis = _explained(pixels)
    findings, watches = [], []
    for twin, stages in zip(twins, checks, strict=True):
        first = [check.watches[twin._device] for check in pixels.values()]
        watches += first + [watch for check in stages.values() for watch in check.watches.values()]
        findings += _meaning(twin._device, all(first), stages)
    return Report([watch.stage() for watch in watches], count, findings + of_pixels, diagnosis)


Rows = dict[str, list[HostArray]]


def _compare_pixels(
    call: ModelCall,
    twin: Model,
    pixels: Mapping[str, PixelCheck],
    expected: Mapping[str, list[Held]],
) -> tuple[Rows, Rows]:
    """Gives the device's input and the CPU's, both on the host."""
    own, theirs = {}, {}
    for name, check in pixels.items():
        sample = call.piped[name]
        batch = sample.batch(check.pipe, twin._device)
        results = by_image(batch, batch.source_index, len(sample.cases))
        several = has_several_rows(batch.source_index, len(sample.cases))
        check.add(sample, results, expected[name], twin._device)
        own[name] = rows_like(results, results, several)
        theirs[name] = rows_like(expected[name], results, several)
    return own, theirs


def _cpu_result(call: ModelCall, cpu: Model, rows: Rows) -> Outputs | str:
    """Its outputs, or why there are none."""
    try:
        return call.fed(cpu, rows)
    except InputError as error:
        return f"there is no CPU result: {error.reason}"


def _compare_outputs(
    call: ModelCall,
    stages: Mapping[str, _OutputCheck],
    live: Outputs,
    own: Rows,
    theirs: Rows,
    wanted: Outputs | str,
) -> None:
    for name, check in stages.items():
        if isinstance(wanted, str):
            check.refuse(live, wanted)
            continue
        rows = theirs if name == MODEL else own
        check.add(call, live, live if name == LIVE else call.fed(check.model, rows), wanted)
        if name == MODEL:
            check.search(partial(call.fed, rows=rows))


def _meaning(device: str, pixels_agree: bool, stages: Mapping[str, _OutputCheck]) -> list[str]:
    """A stage is blamed if nothing that failed before it can explain its failure."""
    first = next((check for check in stages.values() if not check), None)
    if first is None:
        return []
    compared = any(watch.tally.evidence().compared for watch in first.watches.values())
    if pixels_agree or (first.name == MODEL and compared):
        node = "" if first.culprit is None else f" It begins at {first.culprit}."
        return [f"On {device}, {_MEANINGS[first.name]}.{node}"]
    if compared:
        return [f"On {device}, the model itself agrees; its results differ because its input does."]
    return []


def _two_models(twins: Sequence[Model], other: Model, inputs: Inputs, asked: Asked) -> Report:
    pairs = zip(twins[0]._pipelines.items(), other._pipelines.values(), strict=False)
    expectations = {
        name: Expectation(theirs, "the other model's pipeline") for (name, _), theirs in pairs
    }
    pixels = _pixel_checks(twins, expectations, asked)
    checks = [_OutputCheck(OUTPUTS, twin, other, "the other model", asked) for twin in twins]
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
    watches = [watch for check in checks for watch in check.watches.values()]
    if all(watches):  # two models may well reach one result from different inputs
        return Report([watch.stage() for watch in watches], count)
    of_pixels, diagnosis = _explained(pixels)
    findings = [
        f"On {check.model._device}, the models part at {check.culprit}."
        for check in checks
        if check.culprit
    ]
    watches = [watch for check in pixels.values() for watch in check.watches.values()] + watches
    return Report([watch.stage() for watch in watches], count, findings + of_pixels, diagnosis)


def _pixel_checks(
    twins: Sequence[Model], expectations: Mapping[str, Expectation], asked: Asked
) -> dict[str, PixelCheck]:
    devices, pipelines = [twin._device for twin in twins], twins[0]._pipelines
    several = len(pipelines) > 1
    return {
        name: PixelCheck(pipelines[name], each, devices, asked, name if several else None)
        for name, each in expectations.items()
    }


def _whole(pixels: Mapping[str, PixelCheck]) -> bool:
    pipes = [pipe for check in pixels.values() for pipe in (check.pipe, check.expectation.pipe)]
    return any(needs_whole_batch(pipe) for pipe in pipes if pipe)


def _explained(pixels: Mapping[str, PixelCheck]) -> tuple[list[str], Diagnosis | None]:
    """A report has one diagnosis; any other is told in sentences."""
    findings, first = [], None
    for name, check in pixels.items():
        found, diagnosis = check.explain()
        if first and diagnosis:
            found += [f"Cause: {cause.text}. Fix: {cause.fix}" for cause in diagnosis.causes]
        findings += [f"{name!r}: {text}" for text in found] if len(pixels) > 1 else found
        first = first or diagnosis
    return findings, first


def _by_pipeline(model: Model, against: Any) -> Mapping[str, Any]:
    names = list(model._pipelines)
    if against is None:
        return {}
    if not names:
        raise InputError("against stands in for the preprocessing, and this model has none")
    if not isinstance(against, Mapping):
        if len(names) > 1:
            raise InputError(f"the model has pipelines for {names}, so against must be a dict")
        return {names[0]: against}
    for name in against.keys() - names:
        raise InputError(f"against names {name!r}, but the model has pipelines for {names}")
    return against


def _on(device: str, model: Model) -> Model:
    if device == model._device:
        return model
    _, precision, outputs, options = model._settings
    return Model(
        model._source,
        preprocess=model._pipelines or None,
        device=device,
        engine=model._engine_name,
        precision=precision,
        outputs=outputs,
        options=options,
    )


def _on_the_cpu(model: Model) -> Model:
    """The model in float32 on its source's default engine. Only torch's options are its own."""
    is_torch = isinstance(model._source, getattr(sys.modules.get("torch.nn"), "Module", ()))
    return Model(
        model._source,
        preprocess=model._pipelines or None,
        device="cpu",
        outputs=model._settings.outputs,
        options=model._settings.options if is_torch else None,
    )
