"""A vLLM plugin that accelerates a model's image and video processors if ``SAMEPIX_VLLM=1``.

vLLM has no hook for the image processor, so this wraps the method that returns the whole one.
"""

import importlib
import logging
import os
import weakref
from functools import cache, wraps
from typing import Any

from samepix.dropin.options import Options
from samepix.dropin.transformers import accelerate_parts

# vLLM configures only its own loggers.
_log = logging.getLogger("vllm.samepix")
_seen: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


def register() -> None:
    """Install the wrapper. vLLM calls this in each of its processes, maybe more than once."""
    if os.environ.get("SAMEPIX_VLLM", "").lower() not in ("1", "true", "yes", "on"):
        return
    try:
        context = importlib.import_module("vllm.multimodal.processing").InputProcessingContext
        get_processor = context.get_hf_processor
    except (ImportError, AttributeError) as error:
        _log_once(logging.WARNING, f"samepix does not support this release of vLLM: {error}")
        return
    if hasattr(get_processor, "accelerated_by_samepix"):
        return

    @wraps(get_processor)
    def get_hf_processor(*arguments: Any, **keywords: Any) -> Any:
        processor = get_processor(*arguments, **keywords)
        try:
            _accelerate_in_place(processor)
        except Exception as error:  # the server must start regardless
            _log_once(logging.WARNING, f"samepix leaves {type(processor).__name__} alone: {error}")
        return processor

    vars(get_hf_processor)["accelerated_by_samepix"] = True
    context.get_hf_processor = get_hf_processor


def _accelerate_in_place(processor: Any) -> None:
    """Replace the parts of a processor that vLLM caches. Until then, other threads use the old."""
    if id(processor) in _seen:
        return
    _seen[id(processor)], name = processor, type(processor).__name__
    parts, refusals = accelerate_parts(processor, Options())
    for attribute, part in parts.items():
        setattr(processor, attribute, part)
    if parts:
        listed = " and ".join(type(part).__name__ for part in parts.values())
        _log_once(logging.INFO, f"samepix accelerates {listed} of {name}")
    for refusal in refusals:
        _log_once(logging.WARNING, f"samepix leaves a part of {name} alone: {refusal}")
    if not parts and not refusals:
        _log_once(logging.INFO, f"samepix leaves {name} alone: it has no image or video processor")


@cache
def _log_once(level: int, message: str) -> None:
    # Until vLLM has configured logging, Python shows only warnings.
    _log.log(level if _log.hasHandlers() else logging.WARNING, "%s", message)
