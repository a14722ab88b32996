"""The vLLM plugin: on a stand-in for vLLM, and on vLLM itself in `make test-vllm`."""

import json
import logging
import os
import subprocess
import sys
import types

import pytest

from samepix.dropin import vllm as plugin

MODEL = os.environ.get("SAMEPIX_TEST_VLLM_MODEL")


@pytest.fixture
def context(monkeypatch):
    """Return a stand-in for vLLM's class, whose method returns the object that it is given."""

    class InputProcessingContext:
        def get_hf_processor(self, processor):
            return processor

    module = types.SimpleNamespace(InputProcessingContext=InputProcessingContext)
    monkeypatch.setitem(sys.modules, "vllm.multimodal.processing", module)
    plugin._log_once.cache_clear()
    return InputProcessingContext


class Whole:
    def __init__(self, image_processor):
        self.image_processor = image_processor


@pytest.mark.parametrize("value", ["", "0"])
def test_it_does_nothing_without_the_variable(context, monkeypatch, value):
    monkeypatch.setenv("SAMEPIX_VLLM", value)
    before = context.get_hf_processor
    plugin.register()
    assert context.get_hf_processor is before


def test_an_unknown_processor_is_left_alone(context, monkeypatch, caplog):
    monkeypatch.setenv("SAMEPIX_VLLM", "1")
    plugin.register()
    whole = Whole(part := object())
    assert context().get_hf_processor(whole).image_processor is part
    assert "leaves a part of Whole alone" in caplog.text


@pytest.mark.peers
def test_it_accelerates_and_logs_once(context, monkeypatch, caplog):
    import transformers

    monkeypatch.setenv("SAMEPIX_VLLM", "1")
    plugin.register()
    plugin.register()
    whole = Whole(theirs := transformers.CLIPImageProcessor())
    with caplog.at_level(logging.INFO):
        parts = [context().get_hf_processor(whole).image_processor for _ in range(2)]
    assert parts[0] is parts[1] is not theirs
    assert caplog.text.count("samepix accelerates CLIPImageProcessor") == 1


@pytest.mark.skipif(not MODEL, reason="run by make test-vllm")
def test_vllm_gives_the_same_tokens_and_pixels():
    outputs = {}
    for switch in "0", "1":
        command = [sys.executable, "-m", "tests.support.vllm_steps", MODEL]
        settings = os.environ | {"SAMEPIX_VLLM": switch}
        done = subprocess.run(command, env=settings, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        assert (done.stdout + done.stderr).count("samepix accelerates") == 3 * int(switch)
        outputs[switch] = json.loads(done.stdout.splitlines()[-1])
    (expected, unused), (digests, counts) = outputs.values()
    assert "pixel_values" in expected["SmolVLM"][0]
    assert "pixel_values_videos" in expected["Qwen3-VL"][-1]
    assert digests == expected
    assert not unused
    for name, results in expected.items():
        accelerated, passed_on = counts[name]
        assert accelerated >= len(results) and not passed_on
