"""TransUNet (Chen et al. 2021), which is GCUNet without its context."""

from gcunet.networks.base import ContextKind
from gcunet.networks.gcunet import GCUNet
from gcunet.settings import TlsSettings


class TransUNet(GCUNet):
    def __init__(self, class_count: int, feature_dim: int, settings: TlsSettings) -> None:
        super().__init__(class_count, feature_dim, settings.model_copy(update={"fusion": "none"}))

    @classmethod
    def context_kind(cls, settings: TlsSettings) -> ContextKind:
        return None
