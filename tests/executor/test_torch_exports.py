"""torch's exports of ResNet and ViT on the engine `samepix`."""

import io

import numpy as np
import pytest

from tests.support.networks import assert_close_in_float16, expected, gaussian, run

pytestmark = pytest.mark.peers

onnx = pytest.importorskip("onnx")
torch = pytest.importorskip("torch")
torchvision = pytest.importorskip("torchvision")


def resnet():
    return torchvision.models.resnet18(num_classes=40)


def vit():
    network = torchvision.models.VisionTransformer(32, 8, 2, 4, 48, 96, num_classes=40)
    torch.nn.init.normal_(network.heads.head.weight, std=0.2)  # it starts as zeros
    return network


def transformers_vit():
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 48, "intermediate_size": 96, "image_size": 32, "patch_size": 8}
    config = transformers.ViTConfig(num_hidden_layers=2, num_attention_heads=4, **sizes)
    return transformers.ViTModel(config)


@pytest.fixture(
    scope="module",
    params=[(resnet, 11), (vit, 17), (transformers_vit, 20)],
    ids=lambda p: p[0].__name__,
)
def exported(request):
    build, opset = request.param
    torch.manual_seed(0)
    file = io.BytesIO()
    torch.onnx.export(
        build().eval(),
        (torch.zeros(1, 3, 32, 32),),
        file,
        input_names=["x"],
        dynamic_axes={"x": {0: "N"}},
        opset_version=opset,
        dynamo=False,
    )
    return onnx.load_from_string(file.getvalue())


@pytest.mark.filterwarnings("ignore")
def test_exports_agree_with_onnx_runtime(gpu, exported):
    feeds = {"x": gaussian(2, 3, 32, 32)}
    wanted = expected(exported, feeds)[0]
    assert wanted.std() > 0.2
    np.testing.assert_allclose(run(exported, feeds, gpu)[0], wanted, rtol=1e-4, atol=1e-4)
    assert_close_in_float16(run(exported, feeds, gpu, "float16")[0], wanted)
