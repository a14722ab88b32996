"""The files that `Pipeline.save` writes."""

from samepix.errors import PipelineError
from samepix.importers.config import Config, Imported, Request
from samepix.pipeline.saved import from_document


def translate(config: Config, request: Request) -> Imported:
    if request.like is not None:
        raise PipelineError("a saved pipeline names its own arithmetic, so leave like out")
    pipe = from_document(config.values)
    return Imported(pipe.ops, orient=pipe.orient, bits=pipe.bits)
