"""`info`, `tile` and `embed`."""

from pathlib import Path
from typing import Annotated

import typer

from wsi_cli import workflows
from wsi_cli.commands.common import Out, SlideMpp, Slides
from wsi_cli.commands.spreading import spreads

Mpp = Annotated[float, typer.Option(help="µm per pixel of the tiles.")]
Masks = Annotated[
    Path | None, typer.Option(help="A folder of your own tissue masks, named after slides.")
]
Size = Annotated[int, typer.Option(min=16, max=4096, help="A tile's side in pixels.")]


@spreads(".inspection", gpus=False, cluster=False)
def info(
    slides: Slides, slide_mpp: SlideMpp = None, *, run: "workflows.Run"
) -> "workflows.Summary":
    """Show each slide's size, its scale and where that came from, and any problem."""
    return workflows.info(slides, slide_mpp=slide_mpp, run=run)


@spreads(".bag_job", gpus=False)
def tile(
    slides: Slides,
    out: Out,
    mpp: Mpp = 0.5,
    size: Size = 224,
    masks: Masks = None,
    slide_mpp: SlideMpp = None,
    *,
    run: "workflows.Run",
) -> "workflows.Summary":
    """Find the tissue and lay tiles over it."""
    return workflows.tile(
        slides, out, mpp=mpp, size=size, masks=masks, slide_mpp=slide_mpp, run=run
    )


@spreads(".bag_job", "wsi_tiling.encoders")
def embed(
    slides: Slides,
    out: Out,
    encoder: Annotated[
        str,
        typer.Option(
            help="A name from `wsi-cli doctor` (NAME@FOLDER for your own copy of its weights), "
            "a timm model, a Hugging Face repository, or a model folder."
        ),
    ] = "phikon",
    mpp: Mpp = 0.5,
    size: Size = 224,
    max_tiles: Annotated[
        int | None, typer.Option(min=1, help="Embed a random sample of this many tiles a slide.")
    ] = None,
    masks: Masks = None,
    slide_mpp: SlideMpp = None,
    *,
    run: "workflows.Run",
) -> "workflows.Summary":
    """Turn each slide into a bag of tile features."""
    return workflows.embed(
        slides,
        out,
        encoder=encoder,
        mpp=mpp,
        size=size,
        max_tiles=max_tiles,
        masks=masks,
        slide_mpp=slide_mpp,
        run=run,
    )
