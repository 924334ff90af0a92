"""The command line. Each command is one call to phenorisk.study, imported on use so that --help is quick."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from phenorisk.errors import InputError

app = typer.Typer(
    help="From a table of patients to calibrated risks and a report. Start with: phenorisk demo -o demo",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

StudyPath = Annotated[Path, Argument(metavar="STUDY", help="The study file that init wrote.")]
Folder = Annotated[Path, Option("--output", "-o", metavar="DIR", help="The folder for the results.")]


@app.command()
def demo(output: Folder = Path("demo")) -> None:
    """Simulate a hospital and run a whole study on it."""
    from phenorisk.study import run_demo

    with _progress_bar() as progress:
        result = run_demo(output, progress=progress)
    _tell("Warning", result.warnings)
    _say(result.summary)


@app.command()
def init(
    data: Annotated[str, Argument(metavar="DATA", help="A table: CSV, TSV, gzip, Parquet, Excel or SAS.")],
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="The study file.")] = Path("study.toml"),
    outcome: Annotated[list[str] | None, Option(metavar="COL", help="A column to predict. Repeatable.")] = None,
    id: Annotated[str | None, Option(metavar="COL", help="The column that names the patient.")] = None,
    population: Annotated[str | None, Option(metavar="COL", help="A column whose values are populations.")] = None,
    target: Annotated[str | None, Option(metavar="CONDITION", help='The target population: "age >= 75".')] = None,
    drop: Annotated[list[str] | None, Option(metavar="COL", help="A column to leave out. Repeatable.")] = None,
    force: Annotated[bool, Option("--force", help="Replace an existing study file.")] = False,
) -> None:
    """Look at a table and write a commented study file."""
    from phenorisk.study import init_study

    study = init_study(
        data,
        output,
        outcomes=outcome or (),
        id=id,
        population=population,
        target=target,
        drop=drop or (),
        overwrite=force,
    )
    _say(f"Wrote {output}. Outcomes: {len(study.outcomes)}. Predictors: {len(study.predictors)}.")
    for name, reason in study.left_out.items():
        _say(f"  {name}: left out ({reason}).")
    for name in study.audit.groups:
        _say(f"  {name}: a group to audit, not a predictor.")
    if study.table.id is None:
        _say("No --id was given, so each row counts as a different patient.")
    first = "Read its guesses" if study.outcomes else "Move what you want to predict to [outcomes]"
    _say(f"{first}, then: phenorisk check {output}")


@app.command()
def check(study: StudyPath) -> None:
    """List every problem in a study's data, in one pass."""
    from phenorisk.study import check_study

    findings = check_study(study)
    _tell("Warning", findings.warnings)
    _tell("Error", findings.errors)
    _say(f"Checked {findings.source}. Errors: {len(findings.errors)}. Warnings: {len(findings.warnings)}.")
    if findings.errors:
        raise typer.Exit(1)


@app.command()
def run(study: StudyPath, output: Folder = Path("results")) -> None:
    """Fit, evaluate on held-out patients, and write the report."""
    from phenorisk.study import run_study

    with _progress_bar() as progress:
        result = run_study(study, output, progress=progress)
    _tell("Warning", result.warnings)
    _say(result.summary)


@app.command()
def score(
    model: Annotated[Path, Argument(metavar="MODEL", help="The model.phenorisk that run wrote.")],
    data: Annotated[Path, Argument(metavar="DATA", help="A table with the model's columns; outcomes are not needed.")],
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="The CSV to write.")] = Path("scores.csv"),
) -> None:
    """Write each row's risks, with credible intervals."""
    from phenorisk.study import score_table

    scores = score_table(model, data, output)
    _tell("Warning", scores.warnings)
    _say(f"Wrote {output}, with a row for each row of {data}.")


@contextmanager
def _progress_bar() -> Iterator[Callable[[str, int, int], None]]:
    """A bar with the time left for each stage; in a log, a line at each stage's start."""
    from rich import progress
    from rich.console import Console

    console = Console(stderr=True)
    label = progress.TextColumn("{task.description}", markup=False)
    time_left = progress.TimeRemainingColumn(elapsed_when_finished=True)
    columns = (label, progress.BarColumn(), progress.TaskProgressColumn(), time_left)
    tasks: dict[str, progress.TaskID] = {}
    with progress.Progress(*columns, console=console, disable=not console.is_terminal) as bars:

        def update(stage: str, done: int, total: int) -> None:
            if stage not in tasks:
                tasks[stage] = bars.add_task(stage, total=total, completed=done)
                if not console.is_terminal:
                    _say(f"{stage} ...", err=True)
            bars.update(tasks[stage], completed=done, total=total)

        yield update


def _tell(label: str, messages: Iterable[str]) -> None:
    for message in messages:
        _say(f"{label}: {message}", err=True)


def _say(text: str, *, err: bool = False) -> None:
    """Print as plain text: a column's name is never markup, nor a command to the terminal."""
    typer.echo("".join(mark if mark.isprintable() or mark == "\n" else ascii(mark)[1:-1] for mark in text), err=err)


def main() -> None:
    try:
        app(prog_name="phenorisk")
    except (InputError, OSError) as error:
        _tell("Error", [str(error)])
        sys.exit(1)
