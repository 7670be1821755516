"""The verdict as a table, for `tables/verdict.*` and wandb, and as text for the terminal."""

import textwrap
from collections.abc import Sequence

from uq_bench.core.errors import format_truncated_list
from uq_bench.report.sections import ReportSection
from uq_bench.report.tables import TERMINAL_WIDTH, Cell, Heading, Table, format_count, format_rate, get_text
from uq_bench.report.verdict import CriterionVerdict, Outcome, list_commands

MAX_TIED_LABELS = 6
CRITERION_WIDTH = 19


def build_verdict_table(sections: Sequence[ReportSection]) -> Table | None:
    """Return a row for each comparison group and criterion, or None if there is none."""
    rows = [_build_row(section, verdict) for section in sections for verdict in section.verdicts]
    if not rows:
        return None
    headings = [Heading("", name) for name in rows[0]]
    return Table("verdict", "The verdict", headings, [list(row.values()) for row in rows])


def format_verdict_text(section: ReportSection) -> str:
    lines = [get_text(f"The verdict: {section.group.title}")]
    for finding in section.findings:
        lines += _wrap_text(finding.text) if finding.is_warning else []
    if len(section.group.entries) > 1:
        for verdict in section.verdicts:
            lines += _wrap_text(
                _describe_verdict(verdict), f"  {verdict.criterion.title}".ljust(CRITERION_WIDTH)
            )
    else:
        lines += _wrap_text(f"Only {section.featured.label} was run, so there is nothing to compare.")
    remaining = [finding for finding in section.findings if not finding.is_warning]
    for finding in (*remaining, *section.abstention_findings):
        lines += _wrap_text(finding.text)
    # Commands are not wrapped, so that they can be copied.
    commands = list_commands(section.verdicts).items()
    return "\n".join([*lines, *(f"  To use {get_text(label)}: {command}" for label, command in commands)])


def _describe_verdict(verdict: CriterionVerdict) -> str:
    best, recommended = verdict.best, verdict.recommended
    text = f"Use {recommended.label}: {verdict.format_value(recommended)}."
    if recommended is not best:
        text += f" Best: {best.label}, {verdict.format_value(best)}."
    if verdict.outcome is not Outcome.TIE:
        text += f" {verdict.outcome.capitalize()}."
    for title, entries in [
        ("Tied with the best", [candidate.entry for candidate in verdict.close]),
        ("Worse, but not significantly", [candidate.entry for candidate in verdict.inconclusive]),
        ("Not compared", verdict.omitted),
    ]:
        if entries:
            text += f" {title}: {format_truncated_list((entry.label for entry in entries), MAX_TIED_LABELS)}."
    return text


def _wrap_text(text: str, prefix: str = "  ") -> list[str]:
    return textwrap.wrap(
        get_text(text), TERMINAL_WIDTH, initial_indent=prefix, subsequent_indent=" " * len(prefix)
    )


def _build_row(section: ReportSection, verdict: CriterionVerdict) -> dict[str, Cell]:
    best, recommended = verdict.best, verdict.recommended
    return {
        "dataset": best.entry.name.dataset,
        "backbone": best.entry.name.backbone,
        "criterion": verdict.criterion.name,
        "best": best.entry.label,
        "tied": "; ".join(candidate.entry.label for candidate in verdict.tied),
        "cheapest": verdict.cheapest.entry.label,
        "outcome": str(verdict.outcome),
        "metric": best.metric,
        "value": format_rate(best.value),
        "seeds": format_count(len(best.runs)),
        "recommended": recommended.entry.label,
        "recommended_metric": recommended.metric,
        "recommended_value": format_rate(recommended.value),
        "command": recommended.first_run.record.command,
        "predict_command": recommended.predict_command,
        "splits": verdict.criterion.describe_splits(),
        "not_compared": "; ".join(entry.label for entry in verdict.omitted),
        "comparison_group": section.group.title,
        "inconclusive": "; ".join(candidate.entry.label for candidate in verdict.inconclusive),
        "warning": "chance-level accuracy" * recommended.has_chance_accuracy,
    }
