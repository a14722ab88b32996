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
# Runs vLLM's multimodal processor, which needs neither a GPU nor an engine.
SCRIPT = """
import hashlib, json, sys
import numpy as np, PIL.Image, torch
from vllm.config import ModelConfig
from vllm.multimodal import MULTIMODAL_REGISTRY
from vllm.plugins import load_general_plugins

load_general_plugins()
processor = MULTIMODAL_REGISTRY.create_processor(ModelConfig(sys.argv[1]))
results = []
for size in (1080, 1920), (333, 210), (40, 40):
    image = PIL.Image.fromarray(np.random.default_rng(0).integers(0, 256, (*size, 3), np.uint8))
    result = processor("<image>What is this?", processor.info.parse_mm_data({"image": [image]}))
    digests = {
        key: hashlib.sha256(value.contiguous().view(torch.uint8).numpy()).hexdigest()
        for key, value in sorted(result["mm_kwargs"].get_data().items())
    }
    results.append([result["prompt_token_ids"], digests])
import samepix
try:
    usage = samepix.usage(processor.info.get_hf_processor())
    counts = [usage.accelerated, usage.passed_on]
except samepix.PipelineError:
    counts = None
print(json.dumps([results, counts]))
"""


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
    offline = {"VLLM_NO_USAGE_STATS": "1", "VLLM_HOST_IP": "127.0.0.1", "HF_HUB_OFFLINE": "1"}
    outputs = {}
    for switch in "0", "1":
        settings = os.environ | offline | {"VLLM_TARGET_DEVICE": "cpu", "SAMEPIX_VLLM": switch}
        command = [sys.executable, "-c", SCRIPT, MODEL]
        done = subprocess.run(command, env=settings, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        assert (done.stdout + done.stderr).count("samepix accelerates") == int(switch)
        outputs[switch] = json.loads(done.stdout.splitlines()[-1])
    assert "pixel_values" in outputs["0"][0][0][1]
    assert outputs["1"][0] == outputs["0"][0]
    assert outputs["0"][1] is None
    assert outputs["1"][1][0] >= 3 and outputs["1"][1][1] == 0
