import numpy as np
import pytest
from PIL import Image

from wsi_core import InputError
from wsi_tiling import find_tissue, open_slide, plan_tiles, read_tiles
from wsi_tiling.pyramid import write_pyramid
from wsi_tiling.synthetic import synthetic_slide

torch = pytest.importorskip("torch")
encoders = pytest.importorskip("wsi_tiling.encoders")
histo_tiny = pytest.importorskip("wsi_tiling.encoders.histo_tiny")


@pytest.fixture(scope="module")
def slide(tmp_path_factory):
    path = tmp_path_factory.mktemp("slides") / "a.tif"
    write_pyramid(path, synthetic_slide(0, side_um=400, mpp=0.5, tls=()).pixels, 0.5)
    return open_slide(path)


@pytest.fixture(scope="module")
def grid(slide):
    return plan_tiles(slide, find_tissue(slide))


def test_the_released_weights_never_change():
    assert histo_tiny.WEIGHTS.stat().st_size < 2_000_000
    digest = encoders.load_encoder("histo-tiny-v1").identity.weights_sha256
    assert digest == "d5a98fa9c92145f35c30ab28942b4feada7e7b965fc015a96b4dd9f80e33f0c2"


def test_histo_tiny_reads_any_grid_at_its_own_scale(slide, grid):
    encoder = encoders.load_encoder("histo-tiny", "cpu")
    coarse = plan_tiles(slide, find_tissue(slide), mpp=2, size=56)
    first = encoders.embed_tiles(slide, grid, encoder, batch_size=3).features
    np.testing.assert_allclose(
        first, encoders.embed_tiles(slide, coarse, encoder).features, atol=1e-5
    )


def test_histo_tiny_knows_tissue_from_slides_that_it_never_saw(data):
    files = sorted(data.glob("kather2016/*/s0[46]_*.jpg"))
    pixels = np.stack([np.asarray(Image.open(file).resize((40, 40))) for file in files])
    with torch.no_grad():
        logits = histo_tiny.load_histo_tiny().classify(encoders.to_images(pixels, "cpu"))
    said = np.array(histo_tiny.CLASSES)[logits.softmax(1).mean((2, 3)).argmax(1)]
    assert (said == [file.parent.name for file in files]).mean() > 0.85


def test_a_timm_model_gives_timms_own_features(slide, grid):
    import timm
    from torchvision.transforms import functional

    try:
        theirs = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).eval()
    except Exception as error:
        pytest.skip(f"the weights cannot be downloaded: {error}")
    config = timm.data.resolve_model_data_config(theirs)
    images = torch.stack([functional.to_tensor(tile) for tile in next(read_tiles(slide, grid))[1]])
    with torch.no_grad():
        expected = theirs(functional.normalize(images, config["mean"], config["std"]))
    bag = encoders.embed_tiles(slide, grid, encoders.load_encoder("resnet18", "cpu"))
    assert bag.encoder.name == "resnet18.a1_in1k"
    np.testing.assert_allclose(bag.features, expected, atol=1e-3)


def test_phikons_layout_gives_transformers_class_token(tmp_path):
    from transformers import ViTConfig, ViTModel

    from wsi_tiling.encoders.phikon import phikon

    config = ViTConfig(
        hidden_size=24, num_hidden_layers=1, num_attention_heads=2, intermediate_size=8
    )
    theirs = ViTModel(config).eval()
    theirs.save_pretrained(tmp_path)
    pixels = np.random.default_rng(0).integers(0, 256, (2, 224, 224, 3), np.uint8)
    images = (pixels / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    with torch.no_grad():
        expected = theirs(torch.tensor(images).float().permute(0, 3, 1, 2)).last_hidden_state[:, 0]
    np.testing.assert_allclose(phikon(str(tmp_path))(pixels), expected, atol=1e-4)


@pytest.mark.parametrize(
    "name", ["no-such-net", "resnet18.no_such_tag", "vit_base_patch16_rpn_384"]
)
def test_there_are_never_random_weights(name):
    with pytest.raises(InputError, match=name):
        encoders.load_encoder(name)


@pytest.mark.gpu
def test_features_agree_on_a_gpu(slide, grid):
    cpu, gpu = (
        encoders.embed_tiles(slide, grid, encoders.load_encoder("histo-tiny", device)).features
        for device in ("cpu", "cuda")
    )
    assert np.linalg.norm(cpu - gpu) < 0.03 * np.linalg.norm(cpu)
