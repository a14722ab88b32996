"""`accelerate` for transformers' image processors, video processors and whole processors."""

import copy
import logging
from typing import Any

from samepix.dropin.options import Options
from samepix.dropin.transformers.processor import AcceleratedProcessor, accelerated_copy
from samepix.errors import PipelineError
from samepix.importers.transformers.live import has_base, parts_of

_log = logging.getLogger("samepix")


def accelerate_processor(processor: Any, options: Options) -> Any:
    """Return an accelerated copy of a processor, after comparing the two."""
    if not has_base(type(processor), "ProcessorMixin"):
        return accelerated_copy(processor, options)
    parts, refusals = accelerate_parts(processor, options)
    if refusals and (options.strict or not parts):
        raise refusals[0]
    if not parts:
        raise PipelineError(f"this {type(processor).__name__} has no image or video processor")
    for refusal in refusals:
        _log.warning("%s: one part is left as it is: %s", type(processor).__name__, refusal)
    whole = copy.copy(processor)
    vars(whole).update(parts)
    return whole


def accelerate_parts(whole: Any, options: Options) -> tuple[dict[str, Any], list[PipelineError]]:
    """Return accelerated copies of a whole processor's parts, and why any others are refused."""
    parts, refusals = {}, []
    for name, part in parts_of(whole).items():
        try:
            parts[name] = accelerated_copy(part, options)
        except PipelineError as error:
            refusals.append(error)
    return parts, refusals


def accelerated_parts_of(whole: Any) -> list[Any]:
    return [part for part in parts_of(whole).values() if isinstance(part, AcceleratedProcessor)]
