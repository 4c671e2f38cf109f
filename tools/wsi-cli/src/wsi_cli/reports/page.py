"""The report: one HTML file that needs no network and no other file."""

import base64
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jinja2
from PIL import Image

from wsi_cli.reports.formatting import display
from wsi_cli.reports.tables import table_of, without_uuids
from wsi_core import atomic_write

# A gallery's pictures share this many pixels, so that a report on any cohort still opens.
_GALLERY_PIXELS = 60_000_000


@dataclass(frozen=True)
class Picture:
    image: Path | Image.Image | bytes
    """A picture, or its file; bytes are SVG."""
    caption: str = ""
    name: str = ""
    """Also save an SVG as `<name>.svg`."""


@dataclass(frozen=True)
class Section:
    title: str
    text: str = ""
    rows: Sequence[Mapping[str, Any]] = ()
    pictures: Sequence[Picture] = ()
    legend: Mapping[str, tuple[int, int, int]] = field(default_factory=dict)
    name: str = ""
    """Also save the rows as `<name>.csv`."""
    wide: bool = False
    """Show the pictures large, however many there are."""
    small: bool = False
    """Show the pictures as thumbnails."""


def write_report(
    path: Path, title: str, facts: Mapping[str, Any], sections: Sequence[Section], notice: str = ""
) -> None:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("wsi_cli.reports", "."),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters |= {"display": display, "data_uri": _data_uri, "brief": without_uuids}
    environment.globals["table_of"] = table_of
    page = environment.get_template("page.html").render(
        title=title,
        facts=facts,
        sections=[
            section for section in sections if section.rows or section.pictures or section.text
        ],
        notice=notice,
        version=version("wsi-cli"),
    )
    atomic_write(path, page)


def _data_uri(picture: Picture, count: int) -> str:
    if isinstance(picture.image, bytes):
        return f"data:image/svg+xml;base64,{base64.b64encode(picture.image).decode()}"
    image = Image.open(picture.image) if isinstance(picture.image, Path) else picture.image.copy()
    side, encoded = min(900, round((_GALLERY_PIXELS / count) ** 0.5)), io.BytesIO()
    image.thumbnail((side, side), reducing_gap=1)
    image.convert("RGB").save(encoded, "JPEG", quality=80)
    return f"data:image/jpeg;base64,{base64.b64encode(encoded.getvalue()).decode()}"
