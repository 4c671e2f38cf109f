"""The public functions, at a usual size and at ten times that."""

from collections import deque
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch

import carmil
import gcunet
import graph_metrics
import growth_inputs as inputs
import wsi_cohort
import wsi_core
import wsi_graphs
import wsi_tiling
from gcunet.measures import TumourZones, describe_object, without_overlaps
from gcunet.metrics import match_objects, tiles_with_objects
from timing import Works, grow
from tls_slides import write_slide
from wsi_tiling.encoders import embed_tiles, load_encoder
from wsi_tiling.synthetic import MATURITIES

_SIDE_PX = 80_000


def _by_tiles(folder: Path, tiles: int) -> Works:
    bag, path = inputs.bag(tiles), folder / "bag.h5"
    positions, narrow = bag.grid.positions, torch.from_numpy(bag.features[:, :128].copy())
    near, touching = wsi_graphs.knn_graph(positions), wsi_graphs.grid_graph(positions)
    yield "write_bag", partial(wsi_core.write_bag, path, bag)
    yield "read_bag", partial(wsi_core.read_bag, path)
    yield "read_rows", partial(wsi_core.read_rows, path, np.arange(0, tiles, 16), 768)
    yield "nearest_neighbours", partial(graph_metrics.nearest_neighbours, positions, 8)
    yield "neighbour_distances", partial(graph_metrics.neighbour_distances, bag.features, positions)
    yield "deltacon, 32 probes", partial(graph_metrics.deltacon, near, touching, probes=32)
    yield "knn_graph", partial(wsi_graphs.knn_graph, positions)
    yield "grid_graph", partial(wsi_graphs.grid_graph, positions)
    yield "batch_graphs", partial(wsi_graphs.batch_graphs, [near] * 4)
    yield "khop_subgraph", partial(wsi_graphs.khop_subgraph, touching, np.arange(0, tiles, 99), 3)
    for layer in (
        wsi_graphs.MeanGraphConv(128, 128),
        wsi_graphs.SymmetricGraphConv(128, 128),
        wsi_graphs.SoftmaxGraphConv(128),
        wsi_graphs.ChebyshevGraphConv(128, 128),
        wsi_graphs.NeighbourAttention(128),
    ):
        yield type(layer).__name__, partial(torch.no_grad()(layer), near, narrow)
    yield "CAR, to predict", partial(torch.no_grad()(carmil.CAR(128).eval()), narrow, positions)
    yield "BagDataset", lambda: carmil.collate_bags([carmil.BagDataset([path], [0])[0]])


def _by_pairs(_: Path, tiles: int) -> Works:
    bag = inputs.bag(tiles)
    graph = wsi_graphs.knn_graph(bag.grid.positions)
    yield "car_loss", partial(carmil.car_loss, torch.from_numpy(bag.features), graph)
    yield (
        "context_awareness",
        partial(graph_metrics.context_awareness, bag.features, bag.grid.positions),
    )


def _by_area(folder: Path, mm2: int) -> Works:
    path = write_slide(folder, "growth", (10, mm2 // 10), mm2 // 10, stock=7)
    yield "open_slide", partial(wsi_tiling.open_slide, path)
    tissue = wsi_tiling.find_tissue(slide := wsi_tiling.open_slide(path))
    yield "find_tissue", lambda: wsi_tiling.find_tissue(wsi_tiling.open_slide(path))
    yield "plan_tiles", partial(wsi_tiling.plan_tiles, slide, tissue)
    grid, encoder = wsi_tiling.plan_tiles(slide, tissue), load_encoder("histo-tiny", "cpu")
    yield "read_tiles", lambda: deque(wsi_tiling.read_tiles(slide, grid), 0)
    yield "embed_tiles", partial(embed_tiles, slide, grid, encoder)
    yield "segment_slide", partial(gcunet.segment_slide, slide, tissue, gcunet.Screen("cpu"))


def _by_patients(folder: Path, count: int) -> Works:
    table = pd.read_csv(path := inputs.write_clinical(folder, count))
    outcome, asked = (table["time"], table["event"]), ["age", "stage"]
    cohort = wsi_cohort.read_scores(path, "score", adjust=asked)
    pd.DataFrame({"path": table["patient"] + ".svs"}).to_csv(listed := folder / "slides.csv")
    find = partial(wsi_cohort.find_slides, listed, [".svs"], wsi_tiling.name_slides)
    entries, settings = find(), wsi_cohort.AnalysisSettings()
    yield "read_outcomes", partial(wsi_cohort.read_outcomes, path)
    yield "read_scores", partial(wsi_cohort.read_scores, path, "score", clinical=path, adjust=asked)
    yield "write_table", partial(wsi_cohort.write_table, folder / "copy.csv", table)
    yield "find_slides", find
    yield "split_patients", partial(wsi_cohort.split_patients, entries)
    yield "make_folds", partial(wsi_cohort.make_folds, table["event"], table["site"])
    yield "read_folds", partial(wsi_cohort.read_folds, path, table)
    yield "c_index", partial(wsi_cohort.c_index, *outcome, table["score"])
    yield "kaplan_meier", partial(wsi_cohort.kaplan_meier, *outcome)
    yield "log_rank", partial(wsi_cohort.log_rank, *outcome, table["score"] > 0)
    yield "analyse", partial(wsi_cohort.analyse, cohort.patients, settings, cohort.covariates)
    yield (
        "cox_loss",
        partial(carmil.cox_loss, torch.randn(count), *(o.to_numpy(copy=True) for o in outcome)),
    )


def _of_outlines(folder: Path, count: int, vertices: int) -> Works:
    """The tissue's and the tumour's own outlines grow with the rest."""
    middle, path = (_SIDE_PX / 2,) * 2, folder / "outlines.geojson"
    tissue, tumour = (inputs.blob(middle, _SIDE_PX * r, count * vertices // 5) for r in (0.6, 0.3))
    drawn, shifted = (inputs.outlines(count, vertices, _SIDE_PX, shift) for shift in (0, 0.1))
    scheme = gcunet.LabelScheme(MATURITIES)
    yield "write_annotations", partial(wsi_tiling.write_annotations, path, drawn)
    yield "read_annotations", partial(wsi_tiling.read_annotations, path)
    yield "LabelScheme.apply", partial(scheme.apply, drawn, tissue, "")
    true, said = (scheme.apply(own, tissue, "") for own in (drawn, shifted))
    yield "without_overlaps", partial(without_overlaps, true, MATURITIES)
    yield "describe_object", lambda: [describe_object(own, 0.25) for own in true.objects]

    def zones() -> None:
        own = TumourZones(tumour, tissue, 500, 0.25)
        own.areas_mm2(tissue)
        deque(map(own.place, true.objects), 0)

    yield "TumourZones", zones
    yield "confusion_areas", partial(gcunet.confusion_areas, true.regions, said.regions)
    yield "tiles_with_objects", partial(tiles_with_objects, true.regions, 0.25)
    yield "match_objects", partial(match_objects, true.objects, said.objects)


AXES: dict[str, tuple[int, Callable[[Path, int], Works]]] = {
    "tiles": (16_000, _by_tiles),
    "tiles, all pairs": (1000, _by_pairs),
    "mm²": (100, _by_area),
    "patients": (1000, _by_patients),
    "outlines": (200, lambda folder, count: _of_outlines(folder, count, 200)),
    "vertices an outline": (200, lambda folder, vertices: _of_outlines(folder, 200, vertices)),
}


def functions(_: torch.device) -> None:
    for unit, (usual, works) in AXES.items():
        grow(unit, (usual // 10, usual, 10 * usual), works)
