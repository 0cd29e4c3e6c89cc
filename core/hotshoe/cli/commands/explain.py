"""`hotshoe explain`."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from hotshoe.cli import arrays, feeds
from hotshoe.cli.arguments import (
    AsJson,
    Backend,
    Inputs,
    Method,
    Model,
    Options,
    Shapes,
    Strict,
    Threads,
    load,
)
from hotshoe.module import planner_of
from hotshoe.report import Report, printable

app = typer.Typer()


def _described(report: Report) -> dict[str, Any]:
    return {
        "flops": report.flops,
        **report._asdict(),
        "partitions": [each._asdict() for each in report.partitions],
        "declined": [each._asdict() for each in report.declined],
        "skipped": [each._asdict() for each in report.skipped],
    }


@app.command()
def explain(
    model: Model,
    inputs: Inputs = None,
    backend: Backend = None,
    shape: Shapes = None,
    option: Options = None,
    threads: Threads = None,
    strict: Strict = False,
    method: Method = None,
    html: Annotated[
        bool, typer.Option("--html", help="Also write a page with the graph, as NAME.html.")
    ] = False,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Write that page to this file.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Show what would run where, and why."""
    words = list(inputs or ())
    if html and not output:
        # People write `--html page.html` too, and an input is never an HTML file.
        is_named = words and words[-1].lower().endswith((".html", ".htm"))
        output = Path(words.pop() if is_named else f"{model.stem}.html")
    with load(model, backend, option or (), threads, strict, method) as module:
        planner = planner_of(module)
        given = feeds.gather(planner.source, words, shape or (), output)
        report = module.explain(*given)
        if output:
            from hotshoe.cli.page import drawing, render

            page = render(model.name, report, drawing.of(planner, given, report))
            with arrays.writing(output) as file:
                file.write(page.encode())
    if as_json:
        print(json.dumps(_described(report) | {"page": output and str(output)}, indent=2))
    else:
        print(f"{report}\nOpen {printable(str(output))} in a browser." if output else report)
