"""`load`: builds a pipeline from a preset, a file, a model or another tool's transform."""

import importlib
import os
import posixpath
import reprlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from samepix.errors import PipelineError, about, brief, one_of
from samepix.importers.config import Config, Custom, Request, read_document
from samepix.importers.presets import PRESETS, preset
from samepix.pipeline import Pipeline, assembled, planner_of


class Importer(NamedTuple):
    """How to recognise one tool's sources.

    The module, in this package, has ``translate(source, request) -> Imported``. Its source is a
    `Config` if ``keys`` matched, a `Path` if ``suffixes`` did, and the object if ``packages`` or
    ``attributes`` did. Its errors need not name the file.
    """

    module: str
    files: tuple[str, ...] = ()  # the names of its config in a model's folder
    keys: tuple[str, ...] = ()  # any of these, at the top of a JSON or YAML file
    suffixes: tuple[str, ...] = ()  # of files that it opens itself
    packages: tuple[str, ...] = ()  # that define the class of a live object, or a base of it
    attributes: tuple[str, ...] = ()  # any of these, of a live object or as the keys of a dict

    def matches(self, document: Any) -> bool:
        return isinstance(document, dict) and any(key in document for key in self.keys)


# feature_extractor_type is left out, because the configs of audio models have it too.
_PROCESSOR_KEYS = ("image_processor_type", "image_mean", "do_resize", "size", "do_rescale")
# The first row that matches wins.
IMPORTERS = [
    Importer("saved", keys=("samepix",)),
    Importer("transformers", ("processor_config.json",), keys=("image_processor",)),
    Importer("transformers", ("preprocessor_config.json",), keys=_PROCESSOR_KEYS),
    Importer("open_clip", ("open_clip_config.json",), keys=("model_cfg", "preprocess_cfg")),
    Importer("timm", ("config.json",), keys=("pretrained_cfg", "architecture")),
    Importer("mmdeploy", files=("pipeline.json",), keys=("pipeline",)),
    Importer("paddleocr", files=("inference.yml",), keys=("PreProcess",)),
    Importer("ultralytics", files=("metadata.yaml",), keys=("imgsz",), suffixes=(".onnx",)),
    Importer("timm", attributes=("pretrained_cfg", "input_size")),
    Importer("transformers", packages=("transformers",)),
    Importer("torchvision", packages=("torchvision", "torch")),
]


def load(
    source: Any,
    *,
    like: str | None = None,
    revision: str | None = None,
    custom: Custom | None = None,
    orient: bool = True,
    bits: int | None = None,
) -> Pipeline:
    """Return a pipeline from a preset, a saved file, or the preprocessing of an existing model.

    Nothing in a file is run as code. `Pipeline.explain` lists the defaults that were assumed.

    Args:
        source: A preset's name; a file that `Pipeline.save` wrote; another tool's config file,
            or the model's folder; a transformers processor; a timm model or its
            ``pretrained_cfg``; a torchvision, timm or open_clip transform; or ``hf:owner/name``,
            the only source that downloads. Write a file that has a preset's name as ``./imagenet``.
        like: The library that resized in training, such as ``torchvision`` or ``pillow-11.3``.
            By default, the one that the source's own tool uses. For a transformers config,
            ``transformers-4.57`` names that release's defaults and arithmetic.
        revision: With ``hf:``, a branch, a tag or a commit.
        custom: For the name of a step, key or processor class that samepix refuses, a function
            from its settings, as a dict, to a list of ops. An entry that is not used is an error.
        orient: As for `Pipeline`. A source that itself ignores EXIF orientation keeps ignoring it.
        bits: As for `Pipeline`. It replaces that of a saved pipeline.

    Examples:
        >>> sp.load("imagenet")("cat.jpg").shape
        (1, 3, 224, 224)
    """
    asked = Pipeline(orient=orient, bits=bits)
    pipe = _loaded(source, like, revision, custom)
    orient, bits = asked.orient and pipe.orient, asked.bits or pipe.bits
    return assembled(pipe.ops, orient, planner_of(pipe).assumed, bits)


def _loaded(source: Any, like: str | None, revision: str | None, custom: Any) -> Pipeline:
    name = source if isinstance(source, str) else ""
    if revision is not None and not name.startswith("hf:"):
        raise PipelineError("revision goes only with a source such as 'hf:owner/name'")
    if name in PRESETS:
        if custom:
            raise PipelineError("a preset has no step that custom could replace, so leave it out")
        return Pipeline(*preset(name, like))

    custom = {} if custom is None else custom
    if not isinstance(custom, Mapping) or not all(map(callable, custom.values())):
        raise PipelineError(
            "custom must map the name of a step to a function from its settings to ops, as in "
            f"{{'Mirror': lambda settings: [Flip('horizontal')]}}, not {reprlib.repr(custom)}"
        )
    request = Request(like, custom, called=set())
    pipeline = _from_source(source, revision, request)
    if unused := [key for key in request.custom if key not in (request.called or ())]:
        raise PipelineError(
            f"custom has an entry for {unused[0]!r}, but the source has no step of that name, and "
            "no unsupported key or class",
            hint="correct the name, or leave the entry out",
        )
    return pipeline


def _from_source(source: Any, revision: str | None, request: Request) -> Pipeline:
    if isinstance(source, str) and source.startswith("hf:"):
        return _from_hub(source, revision, request)
    if not isinstance(source, str | os.PathLike):
        return _from_object(source, request)
    if not os.path.exists(source):
        raise PipelineError(
            f"{brief(os.fspath(source))} is neither a preset nor a file; the presets are "
            f"{one_of(PRESETS)}, and a model on the Hugging Face Hub is 'hf:owner/name'"
        )
    path = Path(source)
    if not path.is_dir():
        return _from_file(_on_disk(path.parent), path, request)
    if pipeline := _from_folder(_on_disk(path), request):
        return pipeline
    raise _no_config(_on_disk(path))


class _Folder(NamedTuple):
    """A model's files, on disk or on the Hub."""

    find: Callable[[str], Path | None]
    shown: Callable[[str], str]  # gives a file's name for messages

    def read(self, name: str) -> Any:
        path = self.find(name)
        return None if path is None else read_document(path, self.shown(name))


def _on_disk(folder: Path) -> _Folder:
    return _Folder(
        find=lambda name: folder / name if os.path.lexists(folder / name) else None,
        shown=lambda name: str(folder / name),
    )


def _from_hub(source: str, revision: str | None, request: Request) -> Pipeline:
    from samepix.importers import hub

    repository, inner = hub.parse(source, revision)
    is_file = inner.endswith((".json", ".yml", ".yaml"))
    place, _, file = inner.rpartition("/") if is_file else (inner, "", "")
    folder = _Folder(
        find=lambda name: repository.fetch(posixpath.join(place, name)),
        shown=lambda name: posixpath.join(str(repository), place, name).rstrip("/"),
    )
    if not is_file and (pipeline := _from_folder(folder, request)):
        return pipeline
    if is_file and (path := folder.find(file)):
        return _from_file(folder, path, request)
    repository.explain_absence()
    raise PipelineError(f"{repository} has no file {inner!r}") if is_file else _no_config(folder)


def _from_folder(folder: _Folder, request: Request) -> Pipeline | None:
    request = request._replace(read_sibling=folder.read)
    for importer in IMPORTERS:
        for name in importer.files:
            if importer.matches(document := folder.read(name)):
                found = f"the config is {name}; to use another, name that file"
                config = Config(document, assumed=[found])
                return _translated(importer, config, request, folder.shown(name))
    return None


def _no_config(folder: _Folder) -> PipelineError:
    names = [name for importer in IMPORTERS for name in importer.files]
    return PipelineError(
        f"{folder.shown('')} has no config that describes image preprocessing; samepix looked "
        f"for {one_of(names)}"
    )


def _from_file(folder: _Folder, path: Path, request: Request) -> Pipeline:
    shown, request = folder.shown(path.name), request._replace(read_sibling=folder.read)
    for importer in IMPORTERS:
        if path.suffix.lower() in importer.suffixes:
            return _translated(importer, path, request, shown)
    document = read_document(path, shown)
    for importer in IMPORTERS:
        if importer.matches(document):
            return _translated(importer, Config(document), request, shown)
    tools = dict.fromkeys(row.module for row in IMPORTERS if row.files)
    raise PipelineError(
        f"{shown} is neither a saved pipeline nor a preprocessing config of {one_of(tools)}",
        hint="if it belongs to a model, give the model's folder",
    )


def _from_object(source: object, request: Request) -> Pipeline:
    packages = {base.__module__.partition(".")[0] for base in type(source).__mro__}
    for importer in IMPORTERS:
        is_dict = isinstance(source, dict)
        has = [key in source if is_dict else hasattr(source, key) for key in importer.attributes]  # type: ignore[operator]
        if any(has) or packages.intersection(importer.packages):
            return _translated(importer, source, request, type(source).__name__)
    advice = (
        "give a preset's name, a path, 'hf:owner/name', a processor, a transform or a timm model"
    )
    raise PipelineError(f"cannot load an object of type {type(source).__name__}", hint=advice)


def _translated(importer: Importer, source: object, request: Request, shown: str) -> Pipeline:
    module = importlib.import_module(f"{__name__}.{importer.module}")
    try:
        imported = module.translate(source, request)
        return assembled(imported.ops, imported.orient, imported.assumed, imported.bits)
    except PipelineError as error:
        is_file = not (importer.packages or importer.attributes) and error.file is None
        raise (error._replace(file=shown) if is_file else about(error, shown)) from None
