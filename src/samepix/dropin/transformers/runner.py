"""Runs a processor's calls with samepix, after probing the original for each new kind of call."""

import copy
from collections.abc import Iterator, Mapping
from dataclasses import is_dataclass
from typing import Any

from samepix.dropin.allocation import OutputAllocator, checked_device
from samepix.dropin.options import Options
from samepix.dropin.transformers import probes, stand_ins, videos
from samepix.dropin.transformers.call import ProcessorCall
from samepix.dropin.transformers.containers import packed
from samepix.dropin.transformers.inputs import Inputs, read_images
from samepix.dropin.transformers.labels import LABEL_KEYS, MAPS, label_outputs, read_labels
from samepix.dropin.transformers.outputs import OUTPUTS
from samepix.dropin.transformers.pipelines import CallSettings, remember
from samepix.dropin.transformers.poses import BOXES, person_crops
from samepix.dropin.transformers.probes import Match
from samepix.dropin.transformers.stand_ins import Probe
from samepix.errors import InputError, PipelineError
from samepix.importers.transformers.live import UNSAMPLED, class_of, plain, usual_return_tensors
from samepix.importers.transformers.quirks import Quirk, Quirks
from samepix.importers.transformers.witnesses import witnesses_of

_ON_CPU = OutputAllocator("cpu", False)


class Runner:
    """What samepix knows about a processor, for as long as its attributes stay the same.

    Attributes:
        original: A private copy of the processor, of the original class.
    """

    def __init__(self, kind: Any, attributes: Mapping[str, Any], options: Options) -> None:
        self.original, self._options = object.__new__(kind), options
        self._kind = class_of(kind)
        # Other objects, such as timm's transforms, compare by identity, so they are shared.
        self._attributes = {
            key: value if callable(value) else copy.deepcopy(value)
            for key, value in attributes.items()
        }
        vars(self.original).update(copy.deepcopy(self._attributes))
        # A size is a dataclass whose own comparison takes a tenth of a small call's time.
        self._sizes = [key for key, value in attributes.items() if is_dataclass(value)]
        self._attributes = self._comparable(self._attributes)
        self._settings: dict[str, CallSettings] = {}
        self._matches: dict[object, Match | PipelineError] = {}

    def _comparable(self, attributes: Mapping[str, Any]) -> dict[str, Any]:
        fields = dict(attributes)
        for key in self._sizes:
            fields[key] = getattr(fields.get(key), "__dict__", None)
        return fields

    def is_for(self, attributes: Mapping[str, Any]) -> bool:
        attributes = self._comparable(attributes)
        try:
            return bool(attributes == self._attributes)
        except (ValueError, RuntimeError):  # an attribute is an array
            return _described(attributes) == _described(self._attributes)

    def run(self, given: Any, keywords: dict[str, Any]) -> Any:
        """Return the original's result for a call, or raise if samepix cannot reproduce it."""
        tensors, device = keywords.pop("return_tensors", ...), keywords.pop("device", None)
        metadata = keywords.pop("video_metadata", None) if self._kind.is_video else None
        taken = [key for key in LABEL_KEYS if key in keywords and key in self._kind.keywords]
        labels = {key: value for key in taken if (value := keywords.pop(key)) is not None}
        settings = self.settings_for(keywords)
        tensors = settings.values["return_tensors"] if tensors is ... else tensors
        if self._kind.is_video:
            inputs, metadata = videos.read_clips(given, metadata, self.original, settings)
        else:
            inputs = read_images(given, self.original)
        read = labels and read_labels(labels, len(inputs.items), self.original)
        allocator = self._allocator(inputs, settings, device, tensors)
        key = _signature(settings, tensors, inputs, read)
        if (match := self._matches.get(key)) is None:
            # A call that samepix refuses anyway must not pay for probes each time.
            self._outputs(inputs, read, settings, Quirks(), allocator)
            real = Probe("this call", given, labels)
            match = remember(self._matches, key, self._match(real, inputs, read, settings, tensors))
        if isinstance(match, PipelineError):
            raise match._replace()
        outputs, _ = self._outputs(inputs, read, settings, Quirks(match.quirks), allocator)
        for key in match.absent:
            if outputs[key] is not None:
                raise PipelineError(f"no probe had the output {key}")
        result = packed(outputs, match.template)
        if self._kind.is_video and settings.values.get("return_metadata"):
            result["video_metadata"] = metadata
        return result

    def verify(self) -> None:
        """Raise unless ordinary calls with the processor's own settings match the original."""
        keywords = dict(UNSAMPLED) if self._kind.is_video else {}
        settings = self.settings_for(keywords)
        inputs = stand_ins.CLIPS if self._kind.is_video else stand_ins.IMAGES
        labels: dict[str, Any] = {BOXES: []} if self._kind.row.returns == "poses" else {}
        errors: list[PipelineError] = []
        for tensors in (usual_return_tensors(), None):
            try:
                match = self._match(None, inputs, labels, settings, tensors)
            except PipelineError as error:  # some classes fail on one of the two
                match = error
            if isinstance(match, PipelineError):
                errors.append(match)
            else:
                self._matches[_signature(settings, tensors, inputs, labels)] = match
        if not self._matches:
            raise errors[0]

    def settings_for(self, keywords: Mapping[str, Any]) -> CallSettings:
        key = _described(keywords)
        if (settings := self._settings.get(key)) is None:
            settings = CallSettings(self.original, copy.deepcopy(keywords))
            remember(self._settings, key, settings)
        return settings

    def _allocator(
        self, inputs: Inputs, settings: CallSettings, device: Any, tensors: Any
    ) -> OutputAllocator:
        """Choose the device: the call's, else `accelerate`'s, the original's or the images'."""
        if device is None:
            device = self._options.device
        if device is None and not self._kind.on_pillow:
            device = settings.merged.get("device")
        if device is None:
            first = inputs.items[0][0] if isinstance(inputs.items[0], list) else inputs.items[0]
            device = first.device if hasattr(first, "is_cuda") else "cpu"
        allocator = _ON_CPU if device == "cpu" else OutputAllocator(checked_device(device), False)
        check_return_tensors(tensors, allocator.on_gpu, self._options.dtype)
        return allocator

    def _outputs(
        self,
        inputs: Inputs,
        labels: Mapping[str, Any],
        settings: CallSettings,
        quirks: Quirks,
        allocator: OutputAllocator,
    ) -> tuple[dict[str, Any], float]:
        """Return the values of a call's outputs, and the bound on their pixels' error."""
        changes: Mapping[str, Any] = {}
        if self._kind.is_video:
            inputs = videos.for_pipeline(inputs, settings)
            changes = videos.UNCAPPED if settings.values.get("cap_pixels_per_frame") else {}
        call = ProcessorCall(inputs, settings, quirks, allocator, self._options.dtype, changes)
        if changes:
            videos.cap_sizes(call, self.original, settings.keywords)
        if self._kind.row.returns == "poses":
            if BOXES not in labels:
                raise InputError("this class needs boxes", hint="pass a list for each image")
            return {"pixel_values": person_crops(call, labels[BOXES])}, call.bound
        outputs = OUTPUTS[self._kind.row.returns](call)
        return outputs | label_outputs(call, labels) if labels else outputs, call.bound

    def _match(
        self, real: Probe | None, inputs: Inputs, labels: Any, settings: CallSettings, tensors: Any
    ) -> Match | PipelineError:
        """Compare with the original on stand-ins for a call, or else on the call itself."""

        def keywords_of(probe: Probe) -> dict[str, Any]:
            keywords = settings.keywords if probe.keywords is None else probe.keywords
            return {**keywords, **(UNSAMPLED if self._kind.is_video else {})}

        def ours(probe: Probe, quirks: Quirks) -> tuple[dict[str, Any], float]:
            own = self.settings_for(keywords_of(probe))
            if self._kind.is_video:
                read, _ = videos.read_clips(probe.given, None, self.original, own)
            else:
                read = read_images(probe.given, self.original)
            labels = read_labels(probe.labels, len(read.items), self.original)
            return self._outputs(read, labels, own, quirks, self._allocator(read, own, None, None))

        def theirs(probe: Probe) -> Any:
            named = {**keywords_of(probe), **probe.labels, "return_tensors": tensors}
            if "device" in self._kind.keywords and not self._kind.on_pillow:
                named["device"] = "cpu"  # its arithmetic differs on a GPU
            return self.original.preprocess(probe.given, **copy.deepcopy(named))

        last_resort = None if self._kind.is_video else real
        candidates = list(self._stand_ins(inputs, labels, settings))
        dtype = self._options.dtype
        return probes.match(candidates, last_resort, self._witnesses, ours, theirs, dtype)

    def _witnesses(self, quirks: set[Quirk]) -> list[Probe]:
        found = witnesses_of(quirks, self._kind.keywords)
        return [Probe(each.name, [each.given], keywords=each.keywords) for each in found]

    def _stand_ins(self, inputs: Inputs, labels: Any, settings: CallSettings) -> Iterator[Probe]:
        if self._kind.is_video:
            videos.check_frames(inputs)
            return stand_ins.clip_probes(inputs)
        return stand_ins.image_probes(inputs, labels, self._kind.row.returns, settings.values)


def _signature(settings: CallSettings, tensors: Any, inputs: Inputs, labels: Any) -> object:
    """Return what decides a call's path through the original, and so which probes cover it."""
    label_kinds = (*labels, labels[MAPS].kinds) if MAPS in labels else tuple(labels)
    return settings.outline, tensors, inputs.nesting, inputs.kinds, inputs.repeats_size, label_kinds


def check_return_tensors(wanted: Any, on_gpu: bool, dtype: str | None) -> None:
    if wanted == "np" and (on_gpu or dtype == "bfloat16"):
        what = "pixels on a GPU" if on_gpu else "bfloat16"
        raise PipelineError(f"return_tensors='np' cannot hold {what}", hint="ask for 'pt'")


def _described(settings: Mapping[str, Any]) -> str:
    """Return a text that differs for any two settings. An array's own repr rounds its values."""
    text = repr(settings)
    return text + repr(plain(settings)) if "tensor(" in text or "array(" in text else text
