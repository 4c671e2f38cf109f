"""`info`: what each slide is, and whether it can be analysed."""

from typing import Any

from wsi_cli.workflows.options import DEFAULT_RUN, Run
from wsi_cli.workflows.results import problems_in, slides_done
from wsi_cli.workflows.slide_sources import find_sources
from wsi_cli.workflows.summary import Summary
from wsi_cohort import SlideEntry, Sources
from wsi_cohort.runner import map_safely, worker_lost
from wsi_core import InputError
from wsi_tiling import find_tissue, open_slide


def info(slides: Sources, *, slide_mpp: float | None = None, run: Run = DEFAULT_RUN) -> Summary:
    """Each slide's size, scale and the scale's source, tissue area, and any problem."""
    entries = find_sources(slides, slide_mpp, run=run)
    found = dict(map_safely(_inspect, entries, run.executor))
    rows = [
        own
        if isinstance(own := found[index], dict)
        else _blank(entry) | {"status": "failed", "message": str(worker_lost(entry.path))}
        for index, entry in enumerate(entries)
    ]
    table = [
        {
            "slide": row["slide"],
            "pixels": row["width_px"] and f"{row['width_px']} × {row['height_px']}",
            "µm/px": row["mpp"] and f"{row['mpp']:.4g} ({row['mpp_source']})",
            "tissue mm²": row["tissue_mm2"],
            "status": row["message"] if row["status"] == "ok" and row["message"] else row["status"],
        }
        for row in rows
    ]
    facts = {"Slides that can be analysed": slides_done(rows)}
    return Summary(values={"slides": rows}, facts=facts, problems=problems_in(rows), rows=table)


def _blank(entry: SlideEntry) -> dict[str, Any]:
    measures = "vendor", "width_px", "height_px", "levels", "mpp", "mpp_source", "tissue_mm2"
    known = {"slide": entry.slide, "patient": entry.patient, "status": "ok", "message": ""}
    return known | dict.fromkeys(measures)


def _inspect(entry: SlideEntry) -> dict[str, Any]:
    row = _blank(entry)
    try:
        with open_slide(entry.path, entry.mpp, need_scale=False) as slide:
            row |= {
                "vendor": slide.vendor,
                "width_px": slide.size_px[0],
                "height_px": slide.size_px[1],
            }
            row |= {"levels": len(slide.downsamples), "mpp": slide.scale.mpp}
            row |= {"mpp_source": slide.scale.source, "message": slide.scale.problem or ""}
            row["tissue_mm2"] = find_tissue(slide).area_mm2
    except InputError as error:
        return row | {"status": "failed", "message": str(error)}
    if not row["tissue_mm2"]:
        row |= {"status": "no-tissue", "message": f"{entry.path}: no stained tissue was found."}
    return row
