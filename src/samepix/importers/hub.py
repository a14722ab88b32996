"""Files of a model on the Hugging Face Hub."""

import re
from http import HTTPStatus
from pathlib import Path
from typing import NamedTuple

from samepix.errors import InputError, PipelineError, brief, install_hint
from samepix.runtime.fork_safety import in_each_child, no_fork

_SOURCE = re.compile(r"hf:(\w[\w.-]*/\w[\w.-]*)((?:/\w[\w.-]*)*)/?", re.ASCII)


class Repository(NamedTuple):
    name: str
    revision: str | None

    def __str__(self) -> str:
        return f"hf:{self.name}" + (f"@{self.revision}" if self.revision else "")

    def fetch(self, file: str) -> Path | None:
        """Return the file in the local cache, downloading it if needed, or None if it is absent."""
        try:
            import huggingface_hub as hub
            from huggingface_hub import constants, errors
        except ImportError as error:
            raise InputError(
                f"{self} needs huggingface_hub",
                hint=f"{install_hint('hub')}, or load a folder that holds the model's config",
            ) from error
        try:
            with _without_telemetry:
                return Path(hub.hf_hub_download(self.name, file, revision=self.revision))
        except errors.RemoteEntryNotFoundError:
            return None
        except errors.LocalEntryNotFoundError as error:
            response = getattr(error.__cause__, "response", None)
            if getattr(response, "status_code", None) == HTTPStatus.NOT_FOUND:
                return None  # from a mirror, which leaves out the Hub's own error code
            # If the Hub is unreachable, skipping a file could pick the wrong config.
            is_known_absent = hub.try_to_load_from_cache(self.name, file, revision=self.revision)
            if is_known_absent or constants.HF_HUB_OFFLINE:
                return None
            hint = "set HF_HUB_OFFLINE=1 to use the files in the cache"
            raise self._failure(file, "the Hub did not give it", hint) from error
        except errors.GatedRepoError as error:
            hint = "accept its terms, then run 'hf auth login'"
            raise self._failure(file, "the model is gated", hint) from error
        except errors.RepositoryNotFoundError as error:
            hint = "if it is private, run 'hf auth login'"
            raise self._failure(file, "there is no such model", hint) from error
        except errors.RevisionNotFoundError as error:
            raise self._failure(file, "the model has no such revision") from error
        except Exception as error:  # its HTTP client's errors share no base with its own
            raise self._failure(file, str(error).strip().partition("\n")[0]) from error

    def explain_absence(self) -> None:
        """Raise if a config that was not found may still exist on the Hub."""
        from huggingface_hub import constants

        if constants.HF_HUB_OFFLINE:
            raise self._failure("the config", "it is not in the cache, and HF_HUB_OFFLINE is set")

    def _failure(self, file: str, cause: str, hint: str | None = None) -> InputError:
        return InputError(f"cannot get {file} of {self}: {cause}", hint=hint)


def parse(source: str, revision: object) -> tuple[Repository, str]:
    """Return the repository of ``hf:owner/name``, and any path inside it that follows."""
    match = _SOURCE.fullmatch(source)
    if match is None:
        raise PipelineError(f"a model on the Hub is written 'hf:owner/name', not {brief(source)}")
    if revision is not None and not (isinstance(revision, str) and revision):
        raise PipelineError(f"revision must be a branch, a tag or a commit, not {brief(revision)}")
    return Repository(match[1], revision), match[2].lstrip("/")


class _TelemetryOff:
    """Keeps the Hub's telemetry off while any thread downloads. It has only a global switch."""

    def __init__(self) -> None:
        self._downloads = 0
        self._before = False

    def __enter__(self) -> None:
        from huggingface_hub import constants

        with no_fork:
            if not self._downloads:
                self._before = constants.HF_HUB_DISABLE_TELEMETRY
            self._downloads += 1
            constants.HF_HUB_DISABLE_TELEMETRY = True

    def __exit__(self, *failure: object) -> None:
        with no_fork:
            if self._downloads > 1:
                self._downloads -= 1
            else:
                self.restore()

    def restore(self) -> None:
        """Restore the program's own setting. A forked child inherits none of the downloads."""
        if self._downloads:
            from huggingface_hub import constants

            self._downloads = 0
            constants.HF_HUB_DISABLE_TELEMETRY = self._before


_without_telemetry = _TelemetryOff()
in_each_child(_without_telemetry.restore)
