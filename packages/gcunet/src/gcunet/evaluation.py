"""A model on a labelled slide: its network's own pixels, and the objects that are made of them."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from gcunet.context_features import ContextFeatures
from gcunet.examples import confusion_pixels, label_map
from gcunet.labels import ClassRegions
from gcunet.metrics import Array, confusion_areas, confusion_counts, match_objects
from gcunet.model import TlsModel
from gcunet.objects import assemble_objects
from gcunet.sampling import LabelledSlide
from wsi_tiling import tile_box


def confusions_by_patient(
    model: TlsModel, slides: Sequence[LabelledSlide], workers: int | None = None
) -> dict[str, Array]:
    """(patients, classes, classes) each, over all their labelled tissue, in order of their names.

    `pixels` is the network's own best class at each pixel, which is what the paper scores. `areas`
    is after each object has been given one class; both are in mm². `objects` counts those.
    """
    patients = sorted({slide.patient for slide in slides})
    totals = np.zeros((3, len(patients), *(len(model.classes) + 1,) * 2))
    for slide in slides:
        totals[:, patients.index(slide.patient)] += _confusions(model, slide, workers)
    return dict(zip(("pixels", "areas", "objects"), totals, strict=True))


def _confusions(model: TlsModel, labelled: LabelledSlide, workers: int | None) -> Array:
    grid, truth, classes = labelled.bag.grid, labelled.truth, model.classes
    pixels = np.zeros((len(classes) + 1,) * 2)
    with labelled.open() as slide:
        features = (
            ContextFeatures(slide, grid, labelled.bag.features) if model.config.encoder else None
        )

        def tiles() -> Iterator[tuple[int, NDArray[np.float32]]]:
            for row, chances in model.predict(slide, grid, np.arange(len(grid)), features, workers):
                labels = label_map(labelled, tile_box(grid, row), model.tile_px)
                pixels[:] += confusion_pixels(labels, chances.argmax(0), len(pixels))
                yield row, chances

        outlines = assemble_objects(
            tiles(), grid, classes, truth.area, model.rules.min_area_um2 / slide.mpp**2
        )
    areas = confusion_areas(truth, ClassRegions.from_outlines(outlines, classes, truth.area, ""))
    counts = confusion_counts(match_objects(labelled.objects, outlines), classes)
    return np.stack([pixels * model.mpp**2 / 1e6, areas * slide.mpp**2 / 1e6, counts])
