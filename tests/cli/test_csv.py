import csv
import gzip
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

HEADER = "income;debt ratio;region;term\n"

SAVED_AS = {
    "clean": lambda X: X.to_csv(index=False),
    "decimal commas": lambda X: X.to_csv(index=False, sep=";", decimal=","),
    "quoted decimal commas": lambda X: X.to_csv(index=False, decimal=","),
    "tabs": lambda X: X.to_csv(index=False, sep="\t"),
    "windows": lambda X: "\ufeff" + X.to_csv(index=False, lineterminator="\r\n"),
    "title": lambda X: "Loans, 2026\n\n" + X.to_csv(index=False, sep=";"),
    "title with quotes": lambda X: '"Loans" of 2026\n' + X.to_csv(index=False),
    "long notes": lambda X: X.assign(note=["x" * 200_000] + [""] * 399).to_csv(index=False),
    "padded title": lambda X: "Loans,,,\n,,,\n" + X.to_csv(index=False),
    "empty rows": lambda X: X.to_csv(index=False).replace("\n", "\n\n,,,\n", 3) + "\n\n",
    "other case and order": lambda X: X.iloc[:, ::-1].rename(columns=str.upper).to_csv(),
    "surplus": lambda X: X.assign(note='it\'s, "so"\nlong').to_csv(quoting=csv.QUOTE_ALL),
    "hash signs": lambda X: X.set_index(X.index.map(lambda n: "#" * (n % 9 == 1) + "x")).to_csv(),
    "padded cells": lambda X: X.to_csv(index=False, na_rep="N/A").replace(",", ", "),
    "mixed line ends": lambda X: X.to_csv(index=False).replace("\n", "\r\n", 9),
    "separate accents": lambda X: X.to_csv(index=False).replace("ü", "u\u0308"),
    "padded quotes": lambda X: (
        X.assign(note="a,b").to_csv(index=False, quoting=csv.QUOTE_ALL).replace('","', '" , "')
    ),
    "quotes inside cells": lambda X: X.assign(note="5^ pipe").to_csv().replace("^", '"'),
    "title with an open quote": lambda X: '"Loans\n' + X.to_csv(index=False, sep="|"),
    "wrapped header": lambda X: X.assign(**{"a\nnote": 1}).to_csv(),
    "old Mac line ends": lambda X: X.to_csv(index=False, lineterminator="\r").rstrip(),
    "float codes": lambda X: X.astype({"term": float}).to_csv(index=False),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_csv_as_people_save_it(command, loans, booster, form):
    Path("rows.csv").write_bytes(SAVED_AS[form](loans[0]).encode())
    found = command(booster[0], "rows.csv")
    assert list(found) == [*loans[0], "base_value"]
    assert_allclose(found, booster[1], atol=1e-10)
    assert ("skipped 3 empty rows" in command.messages) == (form == "empty rows")


def test_compressed_and_other_encodings(command, loans, booster):
    text = loans[0].to_csv(index=False)
    Path("rows.csv.gz").write_bytes(gzip.compress(text.encode()))
    assert_allclose(command(booster[0], "rows.csv.gz"), booster[1], atol=1e-10)
    for encoding in ("cp1252", "utf-16"):
        Path("rows.csv").write_text(text, encoding)
        command(booster[0], "rows.csv", fails="--encoding")
        assert_allclose(command(booster[0], "rows.csv", "--encoding", encoding), booster[1])


@pytest.mark.parametrize("name", ["a*.csv", "a[b].csv", "a?.csv", "it's\"; --.csv", "a\\b.csv"])
def test_a_file_name_is_only_a_name(command, loans, booster, name):
    loans[0][:3].to_csv("ab.csv")
    Path(name).write_text(loans[0].assign(**{'x"); --': 1}).to_csv())
    found = command(booster[0], name, "--keep", 'x"); --')
    assert_allclose(found.iloc[:, 1:], booster[1], atol=1e-10)


def test_an_ambiguous_number_names_the_option_that_settles_it(command, booster):
    Path("rows.csv").write_text(HEADER + "4.500;1;7;12\n")
    command(booster[0], "rows.csv", fails="'4.500' in column 'income', whose separators")
    for mark, plain in ((",", "4500"), (".", "4.5")):
        Path("plain.csv").write_text(HEADER + f"{plain};1;7;12\n")
        wanted = command(booster[0], "plain.csv")
        assert command(booster[0], "rows.csv", "--decimal", mark).equals(wanted)


@pytest.mark.parametrize(
    ("last", "message"),
    [
        ("lots;0,5;7;12", "Row 30001 of rows.csv has 'lots'"),
        ("1.500;0,5;7;12", "--decimal"),
        ("900;0,5;7", "Line 30002 of rows.csv has 3 cells"),
        ("900;0,5;7;12;1", "Line 30002 of rows.csv has 5 cells"),
    ],
)
def test_a_late_bad_row_leaves_the_old_output(command, booster, monkeypatch, last, message):
    monkeypatch.setattr("cuexplain.cli.stream._MOST_BATCH_ROWS", 8192)
    Path("rows.csv").write_text(HEADER + "900;0,5;7;12\n" * 30_000 + last + "\n")
    Path("out.parquet").write_text("old")
    command(booster[0], "rows.csv", fails=message)
    assert Path("out.parquet").read_text() == "old"


def test_decimals_after_many_whole_numbers(command, loans, booster, monkeypatch):
    monkeypatch.setattr("cuexplain.cli.stream._MOST_BATCH_ROWS", 8192)
    late = loans[0].to_csv(index=False, header=False, sep=";", decimal=",")
    Path("rows.csv").write_text(HEADER + "900;1;7;12\n" * 30_000 + late)
    assert_allclose(command(booster[0], "rows.csv")[30_000:], booster[1], atol=1e-10)


def test_a_late_line_of_spaces_neither_loses_nor_repeats_rows(command, booster, monkeypatch):
    monkeypatch.setattr("cuexplain.cli.stream._MOST_BATCH_ROWS", 8192)
    lines = [f"{number};900;1;7;12\n" for number in range(300_000)]
    Path("rows.csv").write_text("".join(["id;" + HEADER, *lines[:-5], "  \n", *lines[-5:]]))
    found = command(booster[0], "rows.csv", "--keep", "id")
    assert found.id.astype(int).tolist() == list(range(300_000))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        (HEADER + '900;1;7;"12\n900;1;7;12\n', "quote must be closed"),
        ("Loans\n" + HEADER + '900;1;7;12\n900;1;"7;12\n900;1;7;12\n', "starts on line 4"),
        ("900;1;7;12\n901;1;7;12\n", "no header"),
        ("income;region;term\n1;7;12\n", "lacks the columns 'debt_ratio'"),
        ("income;" + HEADER + "1;2;1;7;12\n", "not clear which"),
        (HEADER + "900;1;7;12\n" + "900;1;7;12;5\n" * 5, "Line 3 of"),
        (HEADER + '900;1;"7\r\n";12\r\n\r\n900;1;7\r\n', "Line 5 of"),
        (HEADER + '900;1;"7;12\n900;1;"7";12\n', "starts on line 2"),
    ],
)
def test_unusable_files(command, booster, text, message):
    Path("rows.csv").write_text(text)
    command(booster[0], "rows.csv", fails=message)


def test_kept_text_is_unchanged_but_cannot_become_a_formula(command, loans, booster):
    ids = ["007", "NA", "-5", "=1+1", "@SUM(A1)", "-2+3", "12345678901234567890"]
    loans[0][:7].assign(**{"=id": ids}).to_csv("rows.csv")
    assert command(booster[0], "rows.csv", "--keep", "=id")["=id"].tolist() == ids
    command(booster[0], "rows.csv", "--keep", "=id", output="out.csv")
    found = pd.read_csv("out.csv", dtype={"'=id": str}, keep_default_na=False)
    assert found["'=id"].tolist() == [*ids[:3], "'=1+1", "'@SUM(A1)", "'-2+3", ids[6]]
    assert_allclose(found.iloc[:, 1:], booster[1][:7], atol=1e-10)


@pytest.mark.parametrize("batch_rows", [1, 7])
def test_cells_of_several_lines_survive_any_cut(command, loans, booster, monkeypatch, batch_rows):
    monkeypatch.setattr("cuexplain.cli.stream._MOST_BATCH_ROWS", batch_rows)
    rng = np.random.default_rng(0)
    notes = ["x" + "".join(rng.choice(list('a ,"\n\r'), rng.integers(40))) for _ in range(60)]
    loans[0][:60].assign(note=notes).to_csv("rows.csv", quoting=csv.QUOTE_NONNUMERIC)
    found = command(booster[0], "rows.csv", "--keep", "note")
    assert found.note.tolist() == notes
    assert_allclose(found.iloc[:, 1:], booster[1][:60], atol=1e-10)


def test_header_alone_gives_no_rows(command, booster):
    Path("rows.csv").write_text(HEADER)
    assert command(booster[0], "rows.csv").shape == (0, 5)


def test_unseen_categories_are_noted(command, booster):
    Path("rows.csv").write_text(HEADER + "900;1;north;12\n900;1;;12\n")
    found = command(booster[0], "rows.csv")
    assert found.iloc[0].equals(found.iloc[1])
    assert "Row 1 of rows.csv has 'north' in column 'region', a category that" in command.messages


@pytest.mark.parametrize("ends", [[";"], ["", ";", ";;;", "\n", ";\n  \n;\n\n"]])
def test_rows_that_end_in_spare_delimiters_keep_their_order(command, booster, ends):
    chosen = np.random.default_rng(0).choice(ends, 200)
    lines = [f'900;1;7;12;"{number}\n"{end}\n' for number, end in enumerate(chosen)]
    Path("rows.csv").write_text("".join([HEADER.replace("\n", ";id\n"), *lines]))
    found = command(booster[0], "rows.csv", "--keep", "id")
    assert found.id.tolist() == [f"{number}\n" for number in range(200)]


def test_thousands_of_columns(command, loans, booster):
    surplus = pd.DataFrame(np.ones((5, 3000), int)).add_prefix("x")
    surplus.join(loans[0]).to_csv("rows.csv")
    assert_allclose(command(booster[0], "rows.csv"), booster[1][:5], atol=1e-10)
