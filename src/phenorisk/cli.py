"""The command line. Each command is one call to phenorisk.study, imported on use so that --help is quick."""

import atexit
import gc
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from phenorisk.errors import InputError

if TYPE_CHECKING:
    from phenorisk.numerics.runtime import Runtime

app = typer.Typer(
    help="From a table of patients to calibrated risks and a report. Start with: phenorisk demo -o demo",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _day(text: str) -> date:
    try:
        return date.fromisoformat(text)
    except ValueError:
        raise typer.BadParameter(f"{text!r} is not a day. Write it as 2024-04-23.") from None


StudyPath = Annotated[Path, Argument(metavar="STUDY", help="The study file that init wrote.")]
Folder = Annotated[Path, Option("--output", "-o", metavar="DIR", help="The folder for the results.")]
ModelPath = Annotated[Path, Argument(metavar="MODEL", help="The model file that run or validate wrote.")]
Since = Annotated[date | None, Option(parser=_day, metavar="YYYY-MM-DD", help="Leave out earlier decisions.")]
Until = Annotated[date | None, Option(parser=_day, metavar="YYYY-MM-DD", help="Leave out later decisions.")]
Scheduler = Annotated[str | None, Option(metavar="ADDRESS", help="A Dask scheduler whose workers do the work.")]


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
    data: Annotated[str, Argument(metavar="DATA", help="A folder of raw tables, or one table.")],
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="The study file.")] = Path("study.toml"),
    outcome: Annotated[list[str] | None, Option(metavar="COL", help="A column to predict. Repeatable.")] = None,
    id: Annotated[str | None, Option(metavar="COL", help="The column that names the patient.")] = None,
    population: Annotated[str | None, Option(metavar="COL", help="A column whose values are populations.")] = None,
    target: Annotated[str | None, Option(metavar="CONDITION", help='The target population: "age >= 75".')] = None,
    drop: Annotated[list[str] | None, Option(metavar="COL", help="A column to leave out. Repeatable.")] = None,
    force: Annotated[bool, Option("--force", help="Replace an existing study file.")] = False,
) -> None:
    """Look at a folder or a table, and write a commented study file."""
    from phenorisk.study import init_study

    draft = init_study(
        data,
        output,
        outcomes=outcome or (),
        id=id,
        population=population,
        target=target,
        drop=drop or (),
        overwrite=force,
    )
    _say(draft.summary)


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
def cohort(
    study: StudyPath,
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="CSV or Parquet.")] = Path("cohort.csv"),
) -> None:
    """Write the analysis table, with one row for each decision."""
    from phenorisk.study import write_cohort

    result = write_cohort(study, output)
    _tell("Warning", result.warnings)
    _say(f"{result.summary}\n\nWrote {output}.")


@app.command()
def run(
    study: StudyPath,
    output: Folder = Path("results"),
    scheduler: Scheduler = None,
    device: Annotated[str, Option(metavar="cpu|cuda", help="Where a Gibbs sampler keeps its rows.")] = "cpu",
) -> None:
    """Fit, evaluate on held-out patients, and write the report."""
    from phenorisk.study import run_study

    with _runtime(scheduler, device) as runtime, _progress_bar() as progress:
        result = run_study(study, output, runtime=runtime, progress=progress)
    _tell("Warning", result.warnings)
    _say(result.summary)


@app.command()
def score(
    model: ModelPath,
    data: Annotated[Path, Argument(metavar="DATA", help="A table, folder or warehouse. Outcomes are not needed.")],
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="The CSV to write.")] = Path("scores.csv"),
    capacity: Annotated[int | None, Option(metavar="K", help="Write a ranked list that refers K patients.")] = None,
    weekly: Annotated[bool, Option("--weekly", help="Refer K in each week, Monday to Sunday.")] = False,
    since: Since = None,
    until: Until = None,
    codes: Annotated[
        list[str] | None, Option(metavar="NAME=FILE", help="A list of codes, for a table's phenotypes. Repeatable.")
    ] = None,
    scheduler: Scheduler = None,
) -> None:
    """Write each row's risks, or a ranked list for a clinic."""
    from phenorisk.study import score_table

    lists = dict(pair.partition("=")[::2] for pair in codes or ())
    if len(lists) < len(codes or ()) or not all(lists.values()):
        raise InputError("Give --codes once for each list, as NAME=FILE: --codes diagnoses=diagnoses.csv")
    with _runtime(scheduler) as runtime:
        scores = score_table(
            model,
            data,
            output,
            capacity=capacity,
            weekly=weekly,
            since=since,
            until=until,
            codes=lists,
            runtime=runtime,
        )
    _tell("Warning", scores.warnings)
    _say(scores.summary)


@app.command()
def validate(
    model: ModelPath,
    data: Annotated[Path, Argument(metavar="DATA", help="A table, folder or warehouse, with outcomes.")],
    output: Folder = Path("validation"),
    recalibrate: Annotated[bool, Option("--recalibrate", help="Also save DIR/recalibrated.phenorisk.")] = False,
    since: Since = None,
    until: Until = None,
    ends: Annotated[
        date | None, Option(parser=_day, metavar="YYYY-MM-DD", help="The last day that an extract's records cover.")
    ] = None,
    scheduler: Scheduler = None,
) -> None:
    """Report on a frozen model, later or at another hospital."""
    from phenorisk.study import validate_model

    with _runtime(scheduler) as runtime:
        result = validate_model(
            model, data, output, recalibrate=recalibrate, since=since, until=until, ends=ends, runtime=runtime
        )
    _tell("Warning", result.warnings)
    _say(result.summary)


@contextmanager
def _runtime(scheduler: str | None, device: Any = "cpu") -> Iterator["Runtime"]:
    from phenorisk.numerics.cluster import connect
    from phenorisk.numerics.runtime import Runtime

    with connect(scheduler) as client:
        yield Runtime(client=client, device=device)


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
    # Searching the libraries' objects for garbage, while they load and again at exit, takes a third of a short command.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    try:
        app(prog_name="phenorisk")
    except (InputError, OSError) as error:
        _tell("Error", [str(error)])
        sys.exit(1)
