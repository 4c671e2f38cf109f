"""GCUNet: outlining tertiary lymphoid structures and grading their maturity."""

from gcunet.examples import LabelledSlide
from gcunet.labels import CANDIDATE, ClassRegions, class_colours, classes_in
from gcunet.metrics import Scores, confusion_areas, score
from gcunet.model import TlsConfig, TlsModel
from gcunet.networks.gcunet import GCUNet
from gcunet.networks.registry import NETWORKS, network_builder
from gcunet.screen import Screen
from gcunet.segmentation import Segmenter, segment_slide
from gcunet.settings import PRESETS, TlsSettings, preset_settings
from gcunet.training import Checkpoint, train_model

__all__ = [
    "CANDIDATE",
    "NETWORKS",
    "PRESETS",
    "Checkpoint",
    "ClassRegions",
    "GCUNet",
    "LabelledSlide",
    "Scores",
    "Screen",
    "Segmenter",
    "TlsConfig",
    "TlsModel",
    "TlsSettings",
    "class_colours",
    "classes_in",
    "confusion_areas",
    "network_builder",
    "preset_settings",
    "score",
    "segment_slide",
    "train_model",
]
