"""What `segment-tls` leaves for `evaluate-tls`: the area, scale and bounds that it analysed."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import BaseModel, ValidationError

from wsi_cohort import SlideEntry, hashed_name
from wsi_cohort.identifiers import HashedNames
from wsi_cohort.run_folder import STATE
from wsi_core import InputError

if TYPE_CHECKING:
    from gcunet import TlsConfig

RECORD_FILE = "segmentation.json"


class SlideRecord(BaseModel):
    slide: str
    patient: str
    status: str
    mpp: float | None
    bounds_px: tuple[int, int, int, int] | None
    size_px: tuple[int, int] | None
    path: str | None = None
    is_sealed: bool = False
    """Whether its outlines were written with a seal, so that an edit shows."""


class SegmentationRecord(BaseModel):
    classes: tuple[str, ...]
    mpp: float
    seen_patients: HashedNames
    """Those that trained the model or chose its weights."""
    seen_slides: HashedNames
    slides: list[SlideRecord]
    label_map: dict[str, str] = {}
    """How the model read its training labels."""


def read_record(root: Path) -> SegmentationRecord:
    try:
        return SegmentationRecord.model_validate_json((root / RECORD_FILE).read_bytes())
    except ValidationError as error:
        raise InputError(root / RECORD_FILE, "it is damaged", "Run segment-tls again.") from error


def seen_among(
    slides: Iterable[SlideEntry | SlideRecord], model: "TlsConfig | SegmentationRecord"
) -> set[str]:
    """The patients whom the model has seen, by their own name or by that of a slide."""
    patients, names = set(model.seen_patients), set(model.seen_slides)
    return {
        own.patient
        for own in slides
        if hashed_name(own.patient) in patients or hashed_name(own.slide) in names
    }


def outlines_path(root: Path, slide: str) -> Path:
    return root / f"{slide}.geojson"


def tissue_path(root: Path, slide: str) -> Path:
    return root / "tissue" / f"{slide}.tissue.geojson"


def tissue_preview_path(root: Path, slide: str) -> Path:
    return root / STATE / "tissue" / f"{slide}.jpg"


def plain_preview_path(root: Path, slide: str) -> Path:
    return root / STATE / "plain" / f"{slide}.jpg"
