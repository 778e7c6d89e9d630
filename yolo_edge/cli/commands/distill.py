"""yolo-edge distill"""

from pathlib import Path
from typing import Any

import click

from yolo_edge.cli.options import options_of, source_options, typed_options, typed_sources
from yolo_edge.distill import distill
from yolo_edge.distill.options import DistillOptions
from yolo_edge.distill.report import remedies

_HELP = """Teach a small, fast model your own camera's scene.

It collects frames, has TEACHER label them, trains and exports the student, and reports how closely
that follows the teacher on later frames. The student's folder is printed.

TEACHER is any model that `run` takes, and --cfg, --names and --family describe its files.
"""
_DECLARED = DistillOptions.declared()
_OUTPUT_HELP = f"{_DECLARED['output'].help}  [default: {_DECLARED['output'].otherwise}]"


@click.command("distill", help=_HELP, context_settings={"allow_extra_args": True})
@click.argument("model", metavar="TEACHER", type=click.Path(path_type=Path))
@source_options
@options_of(DistillOptions, *(name for name in _DECLARED if name != "output"))
@click.option("-o", "--output", metavar="DIR", help=_OUTPUT_HELP)
@click.pass_context
def command(context: click.Context, /, **_: Any) -> None:
    typed = typed_options(context)
    sources = typed_sources(context, typed)
    result = distill(typed.pop("model"), sources, **typed)
    click.echo(result.folder)
    if faults := result.report.faults:
        advice = "\n- ".join(remedies(result.report))
        raise click.ClickException(f"This student is no good. {' '.join(faults)}\n- {advice}")
