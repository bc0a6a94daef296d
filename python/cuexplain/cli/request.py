"""What ``cuexplain explain`` was asked to do, checked before any work starts."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path

from cuexplain.core.errors import InputError, check_choice, check_count, require


@dataclass(frozen=True)
class Request:
    model: Path
    data: Path
    output: Path
    background: Path | None
    keep: tuple[str, ...]
    report: Path | None
    report_rows: int | None
    prediction: bool
    top: int | None
    toward: str | None
    codes: Path | None
    exclude: tuple[str, ...]
    threshold: float | None
    no_values: bool
    rejects: Path | None
    model_output: str
    device: str
    jobs: int | None
    scheduler: str | None
    decimal: str | None
    encoding: str
    categories: tuple[str, ...]
    allow_pickle: bool
    quiet: bool

    @property
    def wants_reasons(self) -> bool:
        given = (self.top, self.toward, self.codes, self.threshold, *self.exclude)
        return any(option is not None for option in given)

    @property
    def targets(self) -> list[Path]:
        """The files to write."""
        return [path for path in (self.output, self.report, self.rejects) if path]

    def __post_init__(self) -> None:
        check_choice("--model-output", self.model_output, ("raw", "probability"))
        if self.decimal is not None:
            check_choice("--decimal", self.decimal, (".", ","))
        try:
            "".encode(self.encoding)
        except LookupError:
            raise InputError(f"--encoding {self.encoding} is not known. Try cp1252.") from None
        if self.jobs == 0:
            raise InputError("--jobs must not be 0. Leave it out to use every core.")
        if self.model_output != "raw" and self.background is None:
            raise InputError("--model-output probability needs --background with training rows.")
        for table in filter(None, (self.output, self.rejects)):
            if table.suffix.lower() not in (".parquet", ".csv"):
                raise InputError(f"The output {table} must end in .parquet or .csv.")
        if self.top is not None:
            check_count("--top", self.top)
        if self.no_values and not (self.wants_reasons or self.prediction):
            raise InputError("--no-values leaves nothing to write. Add --top or --prediction.")
        if self.report_rows is not None and (self.report is None or self.report_rows < 1):
            raise InputError("--report-rows needs --report, and a number of at least 1.")
        if self.report is not None:
            require("matplotlib", "plot")
        if len(set(map(os.path.realpath, self.targets))) < len(self.targets):
            raise InputError(
                "Two of --output, --report and --rejects name the same file. Change one."
            )
        for source in filter(None, (self.model, self.data, self.background, self.codes)):
            if not (source.is_file() or source.is_dir()):
                fault = "is a pipe or a device, not a file" if source.exists() else "does not exist"
                raise InputError(f"{source} {fault}.")
            for target in self.targets:
                check_apart(source, target)


def check_apart(source: Path, target: Path) -> None:
    target = target.expanduser()
    if target.exists() and target.samefile(source):
        raise InputError(f"{target} is an input, and would be replaced. Choose another name.")
    if source.resolve() in target.resolve().parents:
        raise InputError(f"{target} is inside the input folder {source}. Choose another place.")
