"""`accelerate` for transformers' image processors."""

from typing import Any

from samepix.dropin.counting import track
from samepix.dropin.options import Options
from samepix.dropin.transformers import probes
from samepix.dropin.transformers.processor import accelerated_copy, original_of


def accelerate_processor(processor: Any, options: Options) -> Any:
    """Return an accelerated copy of a processor, after comparing the two."""
    original = original_of(processor)
    accelerated = accelerated_copy(original, options.device, options.dtype)
    probes.verify(accelerated, original, options.device, options.dtype)
    track(accelerated, type(original).__name__)
    return accelerated
