"""yolo-edge data collect, and yolo-edge data label"""

import logging
from collections import Counter
from pathlib import Path

import click

from yolo_edge.cli.options import (
    EXISTING_FILE,
    MODEL_HELP,
    OUTPUT_FOLDER,
    options_of,
    source_options,
    typed_options,
    typed_sources,
)
from yolo_edge.labelling.options import COLLECT_RUN_OPTIONS, CollectOptions, LabelOptions
from yolo_edge.streams.config import RunConfig

log = logging.getLogger(__name__)

_LISTED = 5
_COLLECT_HELP = f"""Keep the frames of cameras and videos that are worth labelling.

They are spread over time and light, with no near-duplicates. With a MODEL, those that it is unsure
of come first. {MODEL_HELP}
"""
_LABEL_HELP = f"""Write a model's boxes as labels to train on, or to correct.

IMAGES is a folder of images, or one from `data collect`. Labels that someone has corrected are
never replaced. {MODEL_HELP}
"""


@click.command(help=_COLLECT_HELP, context_settings={"allow_extra_args": True})
@click.argument("model", required=False, type=click.Path(path_type=Path))
@source_options
@click.option("--config", type=EXISTING_FILE, help="Take the sources and the model of a run.")
@click.option(
    "-o", "--output", metavar="DIR", type=OUTPUT_FOLDER, required=True, help="New or to go on with."
)
@options_of(CollectOptions)
@options_of(RunConfig, *COLLECT_RUN_OPTIONS)
@click.pass_context
def collect(context: click.Context, /, **_: object) -> None:
    from yolo_edge import labelling

    typed = typed_options(context)
    sources = typed_sources(context, typed)
    collected = labelling.collect(sources=sources or None, **typed)
    reasons = Counter(frame.reason for frame in collected.frames)
    detail = ", ".join(f"{count} {reason}" for reason, count in reasons.most_common())
    click.echo(
        f"Added {collected.added} frames. {collected.folder} holds {len(collected.frames)}"
        + (f": {detail}." if reasons.keys() - {"new"} else ".")
    )
    if collected.displaced:
        click.echo(f"Deleted {collected.displaced} earlier frames to stay under --max-disk.")
    if not collected.added and not collected.problems:
        log.info("Every frame was blank or like one already kept. See --least-change.")
    if collected.problems:
        raise click.ClickException(" ".join(collected.problems))


@click.command(help=_LABEL_HELP)
@click.argument("model", type=click.Path(path_type=Path))
@click.argument("images", type=click.Path(path_type=Path))
@click.option(
    "-o",
    "--output",
    metavar="DIR",
    type=OUTPUT_FOLDER,
    required=True,
    help="The data set to make or add to. It may be IMAGES itself.",
)
@options_of(LabelOptions)
@click.pass_context
def label(context: click.Context, /, **_: object) -> None:
    from yolo_edge import labelling

    done = labelling.label(**typed_options(context))
    boxes = sum(len(image.boxes) for image in done.images)
    click.echo(
        f"Labelled {done.written} images. {done.folder} holds {len(done.images)} that are "
        f"model-labelled, with {boxes} boxes."
    )
    if done.corrected:
        click.echo(f"Left {len(done.corrected)} alone that someone has labelled or corrected.")
    if doubtful := [image for image in done.images[:_LISTED] if image.doubt]:
        click.echo(f"Check these first. {done.folder / 'review.csv'} lists them all.")
        for image in doubtful:
            click.echo(f"  {image.doubt:.2f}  {image.image}")
    if done.interrupted:
        raise click.ClickException("Stopped early. Run it again to label the rest.")
