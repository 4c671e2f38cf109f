"""`context-awareness`: DeltaCon between each slide's layout and its features, or a model's."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

import graph_metrics
from wsi_cli.reports.heatmaps import Panel, backdrop, slide_of, write_heatmap
from wsi_cli.reports.page import Section
from wsi_cli.workflows import results
from wsi_cli.workflows.bag_sources import BagHeader, find_bags, survey_bags
from wsi_cli.workflows.options import DEFAULT_RUN, Run
from wsi_cli.workflows.summary import Summary
from wsi_cohort import Item, Result, RunFolder, SlideEntry, Sources, fingerprint, run_items
from wsi_cohort.run_folder import HEATMAPS
from wsi_core import InputError, TileBag, read_bag

if TYPE_CHECKING:
    from carmil import SurvivalModel

_SCORE = "context_awareness"
_CONTROLS = {"features": "Features", "untrained": "Untrained encoder"}


def context_awareness(
    features: Sources,
    out: str | Path,
    *,
    model: str | Path | None = None,
    tiles: int = 1000,
    k: int = 8,
    probes: int | None = None,
    mil: str | None = None,
    features_encoder: str | None = None,
    features_mpp: float | None = None,
    run: Run = DEFAULT_RUN,
) -> Summary:
    """Score every slide on the same number of tiles: `tiles`, or the smallest slide's count.

    With `model`, the score is its spatial encoder's, beside the features' and an untrained one's.
    """
    seed, encoder = run.seed or 0, None
    if model:
        encoder = _Encoder.of(
            Path(model).resolve(), mil, run.own_device, features_encoder, features_mpp
        )

    def describe(entry: SlideEntry, header: BagHeader) -> int:
        if encoder:
            encoder.check(entry, header.bag)
        return header.tiles

    entries = find_bags(features, out)
    survey = survey_bags(entries, describe, run)
    drawn = graph_metrics.common_tile_count(survey.described.values(), tiles, k)
    if not drawn:
        cause = f"no slide gives the {k + 2} tiles that {k} neighbours need"
        raise InputError(entries[0].path, cause, "Use more or smaller tiles, or a lower --k.")

    settings = {
        "tiles": tiles,
        "k": k,
        "seed": seed,
        "probes": probes,
        "model": encoder and encoder.folder,
    }
    with RunFolder(
        out, "context-awareness", settings, overwrite=run.overwrite, shard=run.shard
    ) as folder:
        weights = [encoder.weights] if encoder else []
        items = [
            Item(
                e.slide,
                fingerprint(e.path, drawn, *weights),
                e,
                size=survey.described.get(e.slide, 0),
            )
            for e in entries
        ]
        job = _SlideJob(drawn, k, seed, probes, encoder and replace(encoder, device=run.device))
        scored = run_items(
            folder,
            "slides",
            items,
            job,
            version="".join(weights),
            executor=run.executor,
            is_divided=True,
            progress=run.progress,
        )
        controls = _CONTROLS if encoder else {}
        columns = ["tiles_scored", _SCORE, *["standard_error"] * bool(probes), *controls]
        rows = results.slide_rows(survey.entries, scored, columns)
        done = [row for row in rows if row["status"] == "ok"]
        means = {
            name: statistics.fmean(row[name] for row in done) if done else None
            for name in (_SCORE, *controls)
        }
        sd = statistics.stdev(row[_SCORE] for row in done) if len(done) > 1 else None
        pictures = results.existing_pictures(
            (folder.path / HEATMAPS / f"{row['slide']}.png", f"{row['slide']}: {row[_SCORE]:.3f}")
            for row in done
        )
        explanation = (
            f"DeltaCon compares each tile's {k} nearest neighbours on the slide with its {k} "
            "nearest in feature space: 1 means that they are the same. Scores fall as tiles are "
            f"added, so they compare only at equal counts. Each slide gave {drawn:,} tiles."
        )
        maps = "Dark tiles have features like their neighbours'. Each slide has its own scale."
        if encoder:
            explanation += (
                " They were drawn as in the model's training. Any graph layer raises the score by "
                "smoothing, so credit training only with the difference from the untrained encoder."
            )
        seen = encoder.load().config.seen_patients if encoder else ()
        return results.finish(
            folder,
            "Context-awareness of " + ("a spatial encoder" if encoder else "tile features"),
            values={"mean": means[_SCORE], "sd": sd, "tiles": drawn, "k": k}
            | {f"mean_{name}": means[name] for name in controls},
            facts={"Mean context-awareness": means[_SCORE]}
            | {label: means[name] for name, label in controls.items()}
            | {"Tiles drawn from each slide": drawn, "Slides done": results.slides_done(rows)},
            slides=rows,
            sections=[
                Section("Scores", explanation, rows),
                Section("Where features change", maps, pictures=pictures, wide=bool(encoder)),
            ],
            notice=results.synthetic_notice((entry.slide for entry in entries), seen),
        )


@dataclass(frozen=True)
class _Encoder:
    """The spatial encoder of a model's first network. Only this imports torch."""

    folder: Path
    weights: str
    device: str
    declared: tuple[str | None, float | None]

    @classmethod
    def of(cls, folder: Path, mil: str | None, device: str, *declared: Any) -> "_Encoder":
        from wsi_cli.workflows.survival_cohort import allow_own_models
        from wsi_core.models import model_files

        allow_own_models([mil])
        encoder = cls(folder, fingerprint(*model_files(folder)), device, declared)
        if not encoder.load().config.settings.car:
            cause = "it was trained without CAR, so it has no spatial encoder"
            raise InputError(folder, cause, "Leave out --model, or train one with --car.")
        return encoder

    def load(self) -> "SurvivalModel":
        from wsi_cli.workflows.patient_job import load_survival_model

        return load_survival_model(self.folder, self.weights, self.device)

    def check(self, entry: SlideEntry, bag: TileBag) -> None:
        self.load().config.features.check_bag(bag, entry.path, *self.declared)


@dataclass(frozen=True)
class _SlideJob:
    drawn: int
    k: int
    seed: int
    probes: int | None
    encoder: _Encoder | None

    def __call__(self, entry: SlideEntry, staging: Path) -> Result:
        bag = read_bag(entry.path, need_features=True)
        if len(bag) < self.drawn:
            cause = f"its {len(bag)} tiles are too few to compare with the others' {self.drawn}"
            raise InputError(entry.path, cause, "Lower --tiles to include it.")
        rng, positions = np.random.default_rng(self.seed), bag.grid.positions
        spaces: dict[str, Callable[[NDArray[np.intp]], NDArray[np.float32]]]
        if self.encoder:
            from carmil.awareness import encoded_tiles, untrained_twin
            from carmil.draws import training_rows

            self.encoder.check(entry, bag)
            network = self.encoder.load().networks[0]
            twin = untrained_twin(network, bag.features.shape[1])
            rows = training_rows(bag.grid, self.drawn, network.settings.sampling, rng)
            spaces = {
                "features": bag.features.__getitem__,
                "untrained": partial(encoded_tiles, twin, bag),
                _SCORE: partial(encoded_tiles, network, bag),
            }
        else:
            rows, spaces = bag.grid.draw(self.drawn, rng), {_SCORE: bag.features.__getitem__}
        scores = {
            name: graph_metrics.context_awareness(
                of(rows), positions[rows], self.k, probes=self.probes, seed=self.seed
            )
            for name, of in spaces.items()
        }
        maps = {
            name: graph_metrics.neighbour_distances(of(np.arange(len(bag))), positions, self.k)
            for name, of in spaces.items()
        }
        panels = [Panel(maps[_SCORE])]
        if self.encoder:  # The paper's figure 3: all maps are scaled together to 0-1.
            top = max(distances.max() for distances in maps.values()) or 1.0
            titles = _CONTROLS | {_SCORE: "Trained encoder"}
            panels = [Panel(maps[name] / top, limits=(0, 1), title=titles[name]) for name in titles]
        with slide_of(bag) as slide:
            path, label = (
                staging / HEATMAPS / f"{entry.slide}.png",
                "Distance to neighbouring tiles",
            )
            write_heatmap(path, bag.grid, panels, label, backdrop(slide))
        measured = {"mpp": bag.grid.slide_mpp, "tiles": len(bag), "tiles_scored": self.drawn}
        measured["standard_error"] = scores[_SCORE].standard_error
        return Result(values=measured | {name: float(score) for name, score in scores.items()})
