"""Commands and their options. Each command imports what it needs only when it runs."""

import os
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from cuexplain import __version__
from cuexplain.core.errors import CuexplainError, require
from cuexplain.core.files import ENDING_SIGNALS

_LONGEST_MESSAGE = 800

app = typer.Typer(
    help="Exact, fast model explanations on GPU and CPU.",
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

DeviceOption = Annotated[str, Option("--device", help="auto, cpu, cuda or cuda:N.")]


def _option(name: str, metavar: str, text: str) -> Any:
    return Option(*name.split(), metavar=metavar, help=text)


@app.command()
def explain(
    model: Annotated[
        Path,
        Argument(metavar="MODEL", help="An XGBoost, LightGBM, CatBoost or Treelite model file."),
    ],
    data: Annotated[
        Path, Argument(metavar="DATA", help="A CSV or Parquet file, or a folder of Parquet files.")
    ],
    output: Annotated[Path, _option("--output -o", "OUT", "The .parquet or .csv file to write.")],
    background: Annotated[
        Path | None,
        _option("--background", "FILE", "Rows to compare with, all of which are used."),
    ] = None,
    keep: Annotated[
        list[str] | None,
        _option("--keep", "COLUMN", "Copy a column, such as an ID, to OUT. May be repeated."),
    ] = None,
    report: Annotated[
        Path | None, _option("--report", "FILE.html", "Also write a report on a sample of rows.")
    ] = None,
    report_rows: Annotated[
        int | None,
        _option("--report-rows", "N", "Let the report show N single rows, with their data."),
    ] = None,
    prediction: Annotated[
        bool, Option("--prediction", help="Add the model's output, which the values add up to.")
    ] = False,
    top: Annotated[
        int | None, _option("--top", "K", "Add each row's score, decision and K reasons.")
    ] = None,
    toward: Annotated[
        str | None,
        _option("--toward", "CLASS", "Reasons for this class, or for higher or lower."),
    ] = None,
    codes: Annotated[
        Path | None, _option("--codes", "FILE", "Your reason codes: feature, code and wording.")
    ] = None,
    exclude: Annotated[
        list[str] | None,
        _option("--exclude", "FEATURE", "Never give this as a reason. May be repeated."),
    ] = None,
    threshold: Annotated[
        float | None,
        _option("--threshold", "P", "The least probability that decides for the second class."),
    ] = None,
    no_values: Annotated[
        bool, Option("--no-values", help="Leave out the column for each feature, and base_value.")
    ] = False,
    rejects: Annotated[
        Path | None,
        _option("--rejects", "FILE", "Write rows that the model cannot take here, and go on."),
    ] = None,
    model_output: Annotated[
        str, _option("--model-output", "SCALE", "raw, or probability (needs --background).")
    ] = "raw",
    device: DeviceOption = "auto",
    jobs: Annotated[
        int | None, _option("--jobs -j", "N", "Threads that explain.  [default: every core]")
    ] = None,
    scheduler: Annotated[
        str | None,
        _option("--scheduler", "ADDRESS", "Run on a Dask cluster, Parquet to a Parquet folder."),
    ] = None,
    decimal: Annotated[
        str | None,
        _option("--decimal", "MARK", "'.' or ',' in numbers; the other may group thousands."),
    ] = None,
    encoding: Annotated[
        str, _option("--encoding", "NAME", "Of CSV input, such as cp1252 or utf-16.")
    ] = "utf-8",
    category: Annotated[
        list[str] | None,
        _option("--category", "COLUMN", "A column of categories, if the model does not say."),
    ] = None,
    allow_pickle: Annotated[
        bool, Option("--allow-pickle", help="Load a pickle or joblib MODEL. That runs its code.")
    ] = False,
    quiet: Annotated[
        bool, Option("--quiet", "-q", help="No progress bar and no closing line.")
    ] = False,
) -> None:
    """Write the Shapley values of every row of a file.

    OUT has the kept columns, one column for each feature, then base_value. With several outputs
    they are named feature:output and base_value:output. Columns are found in DATA by name.

    \b
    Example:
      cuexplain explain model.json loans.csv -o values.parquet --keep loan_id
    """
    require("pyarrow", "files")
    from cuexplain.cli.explain import explain_file
    from cuexplain.cli.request import Request

    request = Request(
        model=model,
        data=data,
        output=output,
        background=background,
        keep=tuple(keep or ()),
        report=report,
        report_rows=report_rows,
        prediction=prediction,
        top=top,
        toward=toward,
        codes=codes,
        exclude=tuple(exclude or ()),
        threshold=threshold,
        no_values=no_values,
        rejects=rejects,
        model_output=model_output,
        device=device,
        jobs=jobs,
        scheduler=scheduler,
        decimal=decimal,
        encoding=encoding,
        categories=tuple(category or ()),
        allow_pickle=allow_pickle,
        quiet=quiet,
    )
    explain_file(request)


@app.command()
def demo(
    report: Annotated[Path, _option("--report", "FILE.html", "Where the report goes.")] = Path(
        "cuexplain-demo.html"
    ),
    device: DeviceOption = "auto",
) -> None:
    """Train a model on real data, explain it and write a report."""
    from cuexplain.cli.demo import run_demo

    run_demo(report, device)


@app.command()
def info() -> None:
    """Show versions, devices, and why a GPU is or is not usable."""
    from cuexplain.cli.info import describe

    print("\n".join(describe()))


@app.callback(invoke_without_command=True)
def _without_command(
    context: typer.Context,
    version: Annotated[bool, Option("--version", help="Show the version and exit.")] = False,
) -> None:
    if version or context.invoked_subcommand is None:
        print(f"cuexplain {__version__}" if version else context.get_help())
        raise typer.Exit


def run(arguments: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status. Any failure is one line on standard error."""
    try:
        return int(app(arguments, prog_name="cuexplain", standalone_mode=False) or 0)
    except Exception as error:
        if os.environ.get("CUEXPLAIN_TRACEBACK"):
            raise
        if hasattr(error, "format_message"):  # the parser's, whose class differs between typers
            message = f"{error.format_message()} See --help."
        elif isinstance(error, (CuexplainError, OSError)):
            message = str(error)
        else:
            message = f"{type(error).__name__}: {error} (CUEXPLAIN_TRACEBACK=1 shows where.)"
        line = "".join(filter(str.isprintable, " ".join(message.split())))
        print(f"error: {line[:_LONGEST_MESSAGE]}", file=sys.stderr)
        return int(getattr(error, "exit_code", 1))


def _leave(number: int, frame: Any) -> None:
    """Leaving by an exception removes unfinished output and stops a cluster's tasks."""
    for ending in ENDING_SIGNALS:  # a closed terminal signals twice
        signal.signal(ending, signal.SIG_IGN)
    sys.exit(128 + number)


def main() -> None:
    for number in ENDING_SIGNALS:
        if signal.getsignal(number) == signal.SIG_DFL:  # nohup ignores SIGHUP, and must still
            signal.signal(number, _leave)
    sys.exit(run())
