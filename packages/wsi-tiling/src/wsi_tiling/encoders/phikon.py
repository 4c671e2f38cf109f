"""Owkin's Phikon, the CARMIL paper's encoder: a ViT published in transformers' layout."""

from torch import Tensor, nn

from wsi_tiling.encoders.encoder import Encoder, EncoderEntry

_REPOSITORY = "owkin/phikon"


class _ClassToken(nn.Module):
    def __init__(self, vit: nn.Module) -> None:
        super().__init__()
        self.vit = vit

    def forward(self, images: Tensor) -> Tensor:
        return self.vit(images).last_hidden_state[:, 0]


def phikon(source: str = _REPOSITORY) -> Encoder:
    from transformers import ViTModel  # Takes seconds, which other encoders need not pay.

    vit, loading = ViTModel.from_pretrained(
        source, add_pooling_layer=False, output_loading_info=True
    )
    if loading["missing_keys"]:
        # transformers would leave these layers random.
        raise OSError(f"the checkpoint lacks {len(loading['missing_keys'])} tensors")
    return Encoder(name="phikon", network=_ClassToken(vit), input_px=vit.config.image_size)


PHIKON = EncoderEntry(
    phikon, licence="Owkin's non-commercial licence", hub_file=(_REPOSITORY, "model.safetensors")
)
