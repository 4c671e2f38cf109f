"""Made-up H&E-like slides with known TLS, for the demo and for tests. They are not tissue."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
import shapely
from numpy.typing import NDArray

from wsi_tiling.masks import rasterise
from wsi_tiling.outlines.outline import Outline

MATURITIES = ("E-TLS", "PET-TLS", "SEL-TLS")
_RADIUS_UM = {"E-TLS": (85, 115), "PET-TLS": (115, 150), "SEL-TLS": (165, 210)}
_GLASS, _STROMA, _TUMOUR, _LOOSE, _FOLLICLE, _GERMINAL = range(6)
# For each kind of region: lymphocytes and large nuclei per 1,000 µm², then the two dyes.
_LYMPHOCYTES = np.array([0, 0.15, 0.1, 9, 22, 2], np.float32)
_LARGE_NUCLEI = np.array([0, 0.25, 4.5, 0.2, 0, 3], np.float32)
_EOSIN = np.array([0, 0.5, 0.42, 0.35, 0.22, 0.14], np.float32)
_HAEMATOXYLIN = np.array([0, 0.06, 0.26, 0.14, 0.3, 0.08], np.float32)
_DYE_COLOURS = np.array([[0.65, 0.80, 0.33], [0.10, 0.99, 0.38]], np.float32)
_COARSE = 4


@dataclass(frozen=True, eq=False)
class SyntheticSlide:
    pixels: NDArray[np.uint8]
    mpp: float
    outlines: list[Outline]
    """The true TLS."""


def synthetic_slide(
    seed: int,
    *,
    tls: Sequence[str] = MATURITIES,
    tumour_share: float = 0.3,
    side_um: float = 1800,
    mpp: float = 1.0,
    follicle_um: float | None = None,
) -> SyntheticSlide:
    """A round section of stroma and tumour nests, with those of `tls` that fit in it.

    An E-TLS is a loose aggregate, a PET-TLS a dense one, and a SEL-TLS has a pale germinal centre.
    With `follicle_um`, all have that radius, and nothing but a small germinal centre to one side
    tells a SEL-TLS from a PET-TLS.
    """
    rng = np.random.default_rng(seed)
    coarse = round(side_um / mpp / _COARSE)
    side = coarse * _COARSE

    def noise(wavelength_um: float, stretch: float = 1.0) -> NDArray[np.float32]:
        cells = max(2, round(side_um / wavelength_um))
        field = rng.standard_normal((cells, max(2, round(cells / stretch))), np.float32)
        return cv2.resize(field, (coarse, coarse), interpolation=cv2.INTER_CUBIC)

    def inside(shape: shapely.Polygon) -> NDArray[np.bool_]:
        return rasterise(shape, (0, 0, side, side), (coarse, coarse))

    def enlarge(field: NDArray[np.float32]) -> NDArray[np.float32]:
        return cv2.resize(field, (side, side))

    section = _blob(np.full(2, side / 2), 0.42 * side, rng)
    kinds = np.where(inside(section), _STROMA, _GLASS)
    nests = noise(220)
    kinds[(kinds == _STROMA) & (nests > np.quantile(nests[kinds == _STROMA], 1 - tumour_share))] = (
        _TUMOUR
    )
    outlines: list[Outline] = []
    for label in sorted(tls, key=MATURITIES.index, reverse=True):
        radii = (0.9 * follicle_um, 1.1 * follicle_um) if follicle_um else _RADIUS_UM[label]
        radius = rng.uniform(*radii) / mpp
        for centre in rng.uniform(0, side, (200, 2)):
            shape = _blob(centre, radius, rng)
            if section.contains(shape) and all(
                shape.distance(o.geometry) > 50 / mpp for o in outlines
            ):
                outlines.append(Outline(label, shape))
                kinds[inside(shape)] = _LOOSE if label == "E-TLS" else _FOLLICLE
                if label == "SEL-TLS" and follicle_um:
                    aside = 0.5 * radius * np.sin(rng.uniform(0, 7) + np.array([0, np.pi / 2]))
                    kinds[inside(_blob(centre + aside, 0.22 * radius, rng))] = _GERMINAL
                elif label == "SEL-TLS":
                    kinds[inside(_blob(centre, 0.55 * radius, rng))] = _GERMINAL
                break

    nuclei = np.zeros((side, side), np.uint8)
    for density, radius_um, darkness in ((_LARGE_NUCLEI, 5.0, 140), (_LYMPHOCYTES, 3.0, 255)):
        expected = density[kinds] * (_COARSE * mpp) ** 2 / 1000
        cells = np.argwhere(rng.random(kinds.shape, np.float32) < expected) * _COARSE
        centres = np.zeros_like(nuclei)
        rows, columns = (cells + rng.integers(0, _COARSE, cells.shape)).T
        centres[rows, columns] = darkness * rng.uniform(0.7, 1, len(cells))
        reach = 2 * round(radius_um / mpp) + 1
        disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (reach, reach))
        nuclei = np.maximum(nuclei, cv2.dilate(centres, disc))
    nuclei = cv2.GaussianBlur(nuclei, (0, 0), 0.7 / mpp)

    fibres = (1 + 0.35 * noise(9, stretch=5) * (kinds == _STROMA) + 0.12 * noise(60)).clip(0.1)
    haematoxylin = enlarge(_HAEMATOXYLIN[kinds]) + nuclei * np.float32(1.35 / 255)
    dyes = cv2.merge([haematoxylin, enlarge((_EOSIN[kinds] * fibres).astype(np.float32))])
    strengths = rng.uniform(0.85, 1.15, (2, 1))
    light = cv2.exp(cv2.transform(dyes, -(strengths * _DYE_COLOURS).T))
    return SyntheticSlide(cv2.convertScaleAbs(light, alpha=244), mpp, outlines)


def _blob(centre: NDArray[np.float64], radius: float, rng: np.random.Generator) -> shapely.Polygon:
    angles = np.linspace(0, 2 * np.pi, 48, endpoint=False)
    waves = np.sum([np.cos(n * angles + rng.uniform(0, 7)) * 0.12 / n for n in (2, 3, 5)], axis=0)
    directions = np.column_stack([np.cos(angles), np.sin(angles)])
    return shapely.Polygon(centre + directions * (radius * (1 + waves))[:, None])
