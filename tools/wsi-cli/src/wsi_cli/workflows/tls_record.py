"""What `segment-tls` leaves for `evaluate-tls`: the area, scale and bounds that it analysed."""

from pathlib import Path

from pydantic import BaseModel

from wsi_cohort.run_folder import STATE

RECORD_FILE = "segmentation.json"


class SlideRecord(BaseModel):
    slide: str
    patient: str
    status: str
    mpp: float | None
    bounds_px: tuple[int, int, int, int] | None
    size_px: tuple[int, int] | None


class SegmentationRecord(BaseModel):
    classes: tuple[str, ...]
    mpp: float
    seen_patients: tuple[str, ...]
    """Those that trained the model or chose its weights."""
    seen_slides: tuple[str, ...]
    slides: list[SlideRecord]


def outlines_path(root: Path, slide: str) -> Path:
    return root / f"{slide}.geojson"


def tissue_path(root: Path, slide: str) -> Path:
    return root / "tissue" / f"{slide}.tissue.geojson"


def plain_preview_path(root: Path, slide: str) -> Path:
    return root / STATE / "plain" / f"{slide}.jpg"
