"""yolo-edge doctor"""

import click


@click.command("doctor")
@click.option(
    "--json", "to_json", is_flag=True, help="Print a report for a bug, with no passwords."
)
@click.pass_context
def command(context: click.Context, /, to_json: bool) -> None:
    """Check the install, GPU and cameras, and name each fix.

    A test frame goes through each backend, which on a GPU builds a small engine. Nothing is
    downloaded. The exit status is 1 if there is a problem.
    """
    from yolo_edge.doctor import examine, report

    findings = []
    for finding in examine():
        findings.append(finding)
        if not to_json:
            click.echo(report.as_text(finding))
    if to_json:
        click.echo(report.as_json(findings))
    context.exit(0 if report.is_healthy(findings) else 1)
