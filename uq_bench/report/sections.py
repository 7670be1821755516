"""The report section of each comparison group: its tables and figures."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from uq_bench.core.errors import UserError, format_suggestion
from uq_bench.report.abstention import build_abstention_tables, describe_abstention
from uq_bench.report.classes import build_class_tables, describe_weakest_classes
from uq_bench.report.costs import build_cost_table
from uq_bench.report.details import build_detail_tables
from uq_bench.report.examples import Gallery, build_galleries
from uq_bench.report.figures.gallery import render_class_figures, render_figures
from uq_bench.report.figures.grid import RenderedFigure
from uq_bench.report.findings import Finding, describe_chance_accuracy
from uq_bench.report.groups import ComparisonGroup, MethodResult
from uq_bench.report.leaderboard import Leaderboard
from uq_bench.report.palette import assign_styles
from uq_bench.report.tables import Table
from uq_bench.report.verdict import CriterionVerdict, decide_verdicts


@dataclass
class ReportSection:
    name: str
    group: ComparisonGroup
    terminal_text: str
    main_tables: list[Table]
    figures: list[RenderedFigure]
    detail_tables: list[Table]
    verdicts: list[CriterionVerdict]
    featured: MethodResult
    """The row whose classes, abstention and images the page shows: the one recommended for accuracy."""
    findings: list[Finding]
    """The recommended rows with chance-level accuracy, and the weakest classes of `featured`."""
    abstention_findings: list[Finding]
    """The abstention rates and guarantees of each recommended row."""
    galleries: list[Gallery]

    @property
    def tables(self) -> list[Table]:
        return [*self.main_tables, *self.detail_tables]

    def get_file_stem(self, item: Table | RenderedFigure) -> str:
        return f"{self.name}_{_slugify(item.name)}"


def build_sections(groups: Sequence[ComparisonGroup], baseline: str | None = None) -> Iterator[ReportSection]:
    """Yield one section per group. Raise `UserError` if `baseline` is not the label of any row."""
    labels = {entry.label for group in groups for entry in group.entries}
    if baseline is not None and baseline not in labels:
        raise UserError(f"--baseline: there is no row '{baseline}'. {format_suggestion(baseline, labels)}")
    styles, slugs = assign_styles(groups), [_slugify(group.title) for group in groups]
    for index, (group, slug) in enumerate(zip(groups, slugs, strict=True), start=1):
        leaderboard = Leaderboard(group, baseline)
        verdicts = decide_verdicts(group)
        recommended = list(dict.fromkeys(row.recommended.entry for row in verdicts)) or group.entries[:1]
        featured = recommended[0]
        class_tables, confusion_table = build_class_tables(group, featured)
        yield ReportSection(
            name=slug if slug and slugs.count(slug) == 1 else f"{slug}-{index}",
            group=group,
            terminal_text=leaderboard.format_terminal(),
            main_tables=[
                *leaderboard.build_tables(),
                *class_tables,
                *build_abstention_tables(group, featured),
                build_cost_table(group),
            ],
            figures=[*render_class_figures(featured), *render_figures(group, styles)],
            detail_tables=[*leaderboard.build_ood_tables(), confusion_table, *build_detail_tables(group)],
            verdicts=verdicts,
            featured=featured,
            findings=[*describe_chance_accuracy(recommended), *describe_weakest_classes(group, featured)],
            abstention_findings=list(describe_abstention(recommended)),
            galleries=build_galleries(featured.seed_runs[0]),
        )


def _slugify(text: str) -> str:
    """Convert `text` to a name that is safe in a file name, a URL and LaTeX's \\input."""
    return re.sub(r"[^a-z0-9]+", "_", text.lower()).strip("_")[:100]
