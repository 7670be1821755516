import csv
import io

from hypothesis import given
from hypothesis import strategies as st

from uq_bench.report.tables import (
    BLANK,
    METHOD,
    Heading,
    NumberCell,
    Table,
    Verdict,
    format_csv,
    format_summary,
)


def create_table(*names):
    rows = [[name, NumberCell("−0.5", {"mean": -0.5}, bold=True), BLANK] for name in names]
    return Table("t", "Title", [METHOD, Heading("test", "NLL ↓"), Heading("test", "ECE ↓")], rows)


def test_csv_escapes_formulas_and_keeps_numbers():
    names = ["=1+1", "+1", "-x", "@SUM(A1)", " =1", "\tx"]
    headings, *rows = csv.reader(io.StringIO(create_table(*names, "a=b").to_csv()))
    assert headings == ["Method", "test NLL mean", "test NLL bold"]
    assert rows == [*([f"'{name}", "-0.5", "1"] for name in names), ["a=b", "-0.5", "1"]]


@given(st.text(st.characters(codec="utf-8")))
def test_any_text_is_one_csv_field(text):
    [[field, number]] = csv.reader(io.StringIO(format_csv([[text, 1]]), newline=""))
    assert field in (text, f"'{text}")
    assert not field.startswith(("=", "+", "-", "@"))
    assert number == "1"


def test_markdown_escapes_names():
    assert (
        create_table("<b>x|a_b\n*c*").to_markdown().splitlines()[4]
        == r"| \<b\>x\|a\_b \*c\* | **−0.5** | – |"
    )


def test_latex_escapes_names():
    assert (
        r"a\_b \& 5\% \textbackslash{}x & \textbf{$-$0.5} & -- \\" in create_table(r"a_b & 5% \x").to_latex()
    )


def test_better_and_worse_differ_in_markdown_latex_and_csv():
    rows = [[verdict.name, NumberCell("1", {"difference": 1}, bool(verdict), verdict)] for verdict in Verdict]
    table = Table("t", "Title", [METHOD, Heading("", "NLL ↓")], [*rows, ["untested", BLANK]])
    assert table.to_markdown().splitlines()[4:7] == [
        "| WORSE | *1* (worse) |",
        "| TIED | 1 |",
        "| BETTER | **1** (better) |",
    ]
    assert table.to_latex().splitlines()[5:8] == [
        r"WORSE & \textit{1} (worse) \\",
        r"TIED & 1 \\",
        r"BETTER & \textbf{1} (better) \\",
    ]
    assert table.to_csv().splitlines() == [
        "Method,NLL difference,NLL bold,NLL verdict",
        "WORSE,1,1,-1",
        "TIED,1,0,0",
        "BETTER,1,1,1",
        "untested,,0,",
    ]


def test_terminal_text_has_no_control_characters():
    assert "\x1b" not in create_table("\x1b[2Jx").to_terminal()


def test_summary_omits_sd_for_one_seed_or_infinity():
    assert [format_summary(values).text for values in ([0.5], [1, float("inf")], [1, 3])] == [
        "0.5000",
        "inf",
        "2.0000 ± 1.4142",
    ]
