import threading
import time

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
        logits = histo_tiny.load_histo_tiny().classify(
            encoders.to_images(pixels, torch.device("cpu"))
        )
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


def pixels_and_images(mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225)):
    pixels = np.random.default_rng(0).integers(0, 256, (2, 224, 224, 3), np.uint8)
    return pixels, torch.tensor((pixels / 255 - mean) / std).float().permute(0, 3, 1, 2)


def assert_features(name, pixels, expected):
    torch.testing.assert_close(
        encoders.load_encoder(name, "cpu")(pixels), expected, atol=1e-4, rtol=1e-3
    )


@pytest.mark.parametrize(("name", "kind"), [("phikon", "ViT"), ("phikon-v2", "Dinov2")])
@torch.no_grad()
def test_phikons_layouts_give_transformers_class_token(tmp_path, name, kind):
    import transformers

    config = getattr(transformers, f"{kind}Config")(
        hidden_size=24, num_hidden_layers=1, num_attention_heads=2, image_size=224
    )
    theirs = transformers.AutoModel.from_config(config).eval()
    theirs.save_pretrained(tmp_path)
    pixels, images = pixels_and_images()
    assert_features(f"{name}@{tmp_path}", pixels, theirs(images).last_hidden_state[:, 0])

    # A plain folder brings its own preprocessing.
    transformers.ViTImageProcessor(image_mean=[0.5] * 3, image_std=[0.5] * 3).save_pretrained(
        tmp_path
    )
    assert_features(
        tmp_path, pixels, theirs(pixels_and_images(0.5, 0.5)[1]).last_hidden_state[:, 0]
    )

    config.num_hidden_layers = 2
    config.save_pretrained(tmp_path)
    with pytest.raises(InputError, match="lacks"):
        encoders.load_encoder(f"{name}@{tmp_path}")


@pytest.mark.parametrize(
    ("name", "millions", "width"),
    [
        ("uni", 303, 1024),
        ("uni2", 681, 1536),
        ("virchow2", 631, 2560),
        ("h-optimus-0", 1135, 1536),
        ("gigapath", 1135, 1536),
    ],
)
@torch.no_grad()
def test_foundation_models_have_their_published_size_and_load_strictly(
    tmp_path, monkeypatch, name, millions, width
):
    from wsi_tiling.encoders.pathology import ARCHITECTURES
    from wsi_tiling.encoders.timm_models import build_architecture

    architecture, options = ARCHITECTURES[name]
    with torch.device("meta"):
        whole = build_architecture(architecture, options)
    assert round(sum(tensor.numel() for tensor in whole.parameters()) / 1e6) == millions

    # One block has the layout of all the others.
    monkeypatch.setitem(ARCHITECTURES, name, (architecture, options | {"depth": 1}))
    theirs = build_architecture(*ARCHITECTURES[name]).eval()
    theirs.blocks[0].ls1.gamma.fill_(1)
    torch.save(theirs.state_dict(), tmp_path / "pytorch_model.bin")
    own = ((0.707223, 0.578729, 0.703617), (0.211883, 0.230117, 0.177517))
    pixels, images = pixels_and_images(*own if name == "h-optimus-0" else ())
    tokens = theirs.forward_features(images)
    expected = (
        torch.cat([tokens[:, 0], tokens[:, 5:].mean(1)], 1) if name == "virchow2" else tokens[:, 0]
    )
    assert expected.shape[1] == width
    assert_features(f"{name}@{tmp_path}", pixels, expected)

    torch.save(
        {k: v for k, v in theirs.state_dict().items() if "ls1" not in k},
        tmp_path / "pytorch_model.bin",
    )
    with pytest.raises(InputError, match="state_dict"):
        encoders.load_encoder(f"{name}@{tmp_path}")


@torch.no_grad()
def test_a_folder_that_timm_saved(tmp_path):
    import timm
    from timm.models._hub import save_for_hf

    theirs = timm.create_model("test_resnet", num_classes=0).eval()
    save_for_hf(theirs, tmp_path, safe_serialization=True)
    pixels, images = pixels_and_images(theirs.pretrained_cfg["mean"], theirs.pretrained_cfg["std"])
    assert_features(tmp_path, pixels, theirs(images))


@torch.no_grad()
def test_a_hugging_face_model_by_name():
    import transformers

    try:
        theirs = transformers.AutoModel.from_pretrained("facebook/dinov2-small")
    except OSError as error:
        pytest.skip(f"the weights cannot be downloaded: {error}")
    pixels, images = pixels_and_images()
    assert_features("facebook/dinov2-small", pixels, theirs(images).pooler_output)


@pytest.mark.parametrize("name", ["phikon", "uni"])
def test_offline_with_an_empty_cache_names_the_remedy(monkeypatch, tmp_path, name):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(InputError, match=f"hf auth login.*{name}@FOLDER.*no download: histo-tiny"):
        encoders.load_encoder(name)


def test_reading_overlaps_with_the_network_and_waiting_is_counted(slide, grid, monkeypatch):
    from wsi_tiling import reading

    read_box, read, next_batch_read = reading.read_box, [], threading.Event()

    def slow_read(*arguments):
        time.sleep(0.02)
        read.append(read_box(*arguments))
        if len(read) > 2:
            next_batch_read.set()

    class Blocking(torch.nn.Conv2d):
        def forward(self, images):
            assert next_batch_read.wait(30), "nothing was read while the network ran"
            return images.mean((2, 3))

    monkeypatch.setattr(reading, "read_box", slow_read)
    encoder, pace = encoders.Encoder(name="e", network=Blocking(1, 1, 1)), encoders.Pace()
    encoders.embed_tiles(slide, grid, encoder, batch_size=2, workers=1, pace=pace)
    assert pace.tiles == len(grid)
    assert 0 < pace.waiting_seconds < pace.seconds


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


def test_the_released_classifier_is_unchanged_and_its_quick_copy_agrees(monkeypatch):
    import hashlib

    from wsi_tiling.encoders import tissue_classifier, to_images

    assert (
        hashlib.sha256(tissue_classifier.WEIGHTS.read_bytes()).hexdigest()[:16]
        == "adad94af8051b855"
    )
    network = tissue_classifier.load_tissue_classifier()
    pixels = np.random.default_rng(0).integers(256, size=(2, 64, 96, 3), dtype=np.uint8)
    expected = network(to_images(pixels, torch.device("cpu")))
    quick = network.for_inference()
    chances = quick.classify(pixels).softmax(1)
    torch.testing.assert_close(chances, expected.softmax(1), atol=0.03, rtol=0)
    monkeypatch.setattr(tissue_classifier, "cpu_has_bfloat16", lambda: False)
    torch.testing.assert_close(quick.classify(pixels), expected, atol=1e-3, rtol=1e-3)
