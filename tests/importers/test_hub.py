"""``hf:`` sources, against a small fake of the Hub on this machine."""

import hashlib
import json
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

import samepix as sp
from samepix.cli import execute
from samepix.importers.hub import Repository
from tests.support.pictures import assert_same_as_preset

constants = pytest.importorskip("huggingface_hub.constants")

FILES = {
    "main/preprocessor_config.json": {"size": 40, "do_resize": True},
    "main/config.json": {"model_type": "resnet"},
    "main/tower/config.json": {"pretrained_cfg": {}},
    "v1/config.json": {"pretrained_cfg": {}},
}


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.server.requests.append(self)
        model, _, file = self.path.partition("/resolve/")
        revision = file.partition("/")[0]
        body = json.dumps(FILES.get(file)).encode()
        headers = {"X-Repo-Commit": hashlib.sha1(revision.encode()).hexdigest()}
        if self.server.is_refusing:
            status, headers = 403, {}
        elif model != "/owner/model":
            is_gated = model == "/owner/gated"
            status, headers = 401, {"X-Error-Code": "GatedRepo" if is_gated else "RepoNotFound"}
        elif revision not in ("main", "v1"):
            status, headers = 404, {"X-Error-Code": "RevisionNotFound"}
        elif file not in FILES:
            status = 404
            headers = {} if self.server.is_mirror else headers | {"X-Error-Code": "EntryNotFound"}
        else:
            status, headers["ETag"] = 200, hashlib.sha1(body).hexdigest()
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def do_GET(self):
        self.do_HEAD()

    def log_message(self, *arguments):
        pass


@pytest.fixture(autouse=True)
def hub(tmp_path, monkeypatch):
    with HTTPServer(("127.0.0.1", 0), Hub) as server:
        server.requests, server.is_mirror, server.is_refusing = [], False, False
        address = f"http://127.0.0.1:{server.server_port}"
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, address)
        settings = {
            "ENDPOINT": address,
            "HUGGINGFACE_CO_URL_TEMPLATE": template,
            "HF_HUB_CACHE": str(tmp_path),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
            "HF_HUB_DISABLE_TELEMETRY": False,
        }
        for name, value in settings.items():
            monkeypatch.setattr(constants, name, value)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("is_mirror", [False, True])
def test_a_model_is_read_with_its_class_from_the_config_beside_it(hub, is_mirror):
    hub.is_mirror = is_mirror
    assert "'ConvNextImageProcessor'" in sp.load("hf:owner/model").explain()


def test_only_configs_are_asked_for_and_no_telemetry_is_sent(hub):
    sp.load("hf:owner/model")
    assert {request.path.rpartition("/resolve/main/")[2] for request in hub.requests} == {
        "processor_config.json",
        "preprocessor_config.json",
        "config.json",
    }
    assert not [request for request in hub.requests if "torch" in request.headers["User-Agent"]]
    assert constants.HF_HUB_DISABLE_TELEMETRY is False


def test_a_revision_a_subfolder_or_one_file(capsys):
    assert_same_as_preset(sp.load("hf:owner/model", revision="v1"), "imagenet")
    assert_same_as_preset(sp.load("hf:owner/model/tower"), "imagenet")
    assert_same_as_preset(sp.load("hf:owner/model/tower/config.json"), "imagenet")
    assert sp.load("hf:owner/model/preprocessor_config.json") == sp.load("hf:owner/model")
    assert execute(["explain", "hf:owner/model", "--revision", "v1"]) == 0
    assert "shorter=256" in capsys.readouterr().out


def test_the_cache_serves_when_the_hub_does_not(hub, monkeypatch):
    pipe = sp.load("hf:owner/model")
    hub.is_refusing = True
    assert sp.load("hf:owner/model") == pipe
    with pytest.raises(
        sp.InputError, match=r"cannot get processor_config.json of hf:owner/model@v1"
    ):
        sp.load("hf:owner/model", revision="v1")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    hub.requests.clear()
    assert sp.load("hf:owner/model") == pipe
    with pytest.raises(sp.InputError, match="not in the cache"):
        sp.load("hf:owner/model", revision="v1")
    assert not hub.requests


@pytest.mark.parametrize(
    ("source", "revision", "cause"),
    [
        ("hf:owner/typo", None, "no such model"),
        ("hf:owner/gated", None, "gated"),
        ("hf:owner/model", "v9", "@v9: the model has no such revision"),
        ("hf:owner/model", 1, "revision must be"),
        ("hf:owner/model/other.json", None, "has no file 'other.json'"),
        ("hf:owner/model/other", None, "hf:owner/model/other has no config"),
        ("hf:model", None, "is written 'hf:owner/name'"),
        ("hf:owner/model/../x", None, "is written 'hf:owner/name'"),
    ],
)
def test_failures_name_their_cause(source, revision, cause):
    with pytest.raises(sp.SamepixError, match=cause):
        sp.load(source, revision=revision)


def test_nothing_else_downloads(hub):
    with pytest.raises(sp.PipelineError):
        sp.load("owner/model")
    assert not hub.requests


def test_without_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(sp.InputError, match=r"pip install '\.\[hub\]'"):
        sp.load("hf:owner/model")


@pytest.fixture
def download(monkeypatch):
    """Start a download on another thread, and return a function that lets it finish."""
    started, gates = threading.Semaphore(0), {}

    def stalled(name, file, revision):
        started.release()
        gates[file].wait(60)
        return file

    def start(file):
        gates[file] = threading.Event()
        future = pool.submit(Repository("owner/model", None).fetch, file)
        started.acquire()
        return lambda: (gates[file].set(), future.result())

    monkeypatch.setattr("huggingface_hub.hf_hub_download", stalled)
    with ThreadPoolExecutor(2) as pool:
        yield start
        for gate in gates.values():
            gate.set()


def test_telemetry_is_off_until_the_last_download_ends(download):
    end_first, end_second = download("first"), download("second")
    end_first()
    assert constants.HF_HUB_DISABLE_TELEMETRY is True
    end_second()
    assert constants.HF_HUB_DISABLE_TELEMETRY is False


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_child_forked_during_a_download_has_the_programs_own_setting(download):
    download("config.json")
    if not (child := os.fork()):
        os._exit(int(constants.HF_HUB_DISABLE_TELEMETRY))
    assert os.waitpid(child, 0)[1] == 0
    assert constants.HF_HUB_DISABLE_TELEMETRY is True
