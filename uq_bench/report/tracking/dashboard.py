"""A preconfigured workspace for a wandb project that contains uq-bench runs."""

from typing import Any

import wandb
import wandb_workspaces.reports.v2 as panels
from wandb_workspaces import workspaces

from uq_bench.core.errors import UserError
from uq_bench.report.tracking.metrics import EPOCH

BAR_METRICS = {
    "Test set": ["test/accuracy", "test/nll", "test/brier", "test/ece", "test/aurc"],
    "Out of distribution": ["ood/noise/auroc", "ood/far_noise/auroc", "ood/far_noise/mmc"],
    "Cost": [
        "cost/training_seconds",
        "cost/fitting_seconds",
        "cost/prediction_ms_per_image",
        "cost/storage_mb",
    ],
}
CURVE_METRICS = ["training/loss", "training/train_error", "training/val_error"]
FIGURES = ["figures/reliability", "figures/risk_coverage", "figures/confidence_histograms"]
GROUPED_BY = ["cell.dataset", "cell.backbone", "cell.label"]
"""The config keys that group runs, so that each bar and line is a mean over seeds."""
MAX_RUNS = 1000
"""The runs or groups that a panel shows. wandb's default of 10 is less than the number of methods."""


def build_workspace(entity: str, project: str) -> workspaces.Workspace:
    sections: dict[str, list[Any]] = {
        title: [
            panels.BarPlot(title=name, metrics=[name], max_runs_to_show=MAX_RUNS, max_bars_to_show=MAX_RUNS)
            for name in names
        ]
        for title, names in BAR_METRICS.items()
    } | {
        "Quality against cost": [panels.ScatterPlot(x="cost/prediction_ms_per_image", y="test/nll")],
        "Training": [
            panels.LinePlot(title=name, x=EPOCH, y=[name], max_runs_to_show=MAX_RUNS)
            for name in CURVE_METRICS
        ],
        "Figures": [panels.MediaBrowser(media_keys=[name]) for name in FIGURES],
    }
    return workspaces.Workspace(
        entity=entity,
        project=project,
        name="uq-bench",
        sections=[
            workspaces.Section(name=title, panels=plots, is_open=True) for title, plots in sections.items()
        ],
        settings=workspaces.WorkspaceSettings(max_runs=MAX_RUNS),
        runset_settings=workspaces.RunsetSettings(
            filters="JobType in ['cell', 'training']",
            groupby=[workspaces.Config(name) for name in GROUPED_BY],
        ),
    )


def create_dashboard(entity: str, project: str) -> str:
    """Save the workspace in `entity`/`project`, and return its URL."""
    try:
        return build_workspace(entity, project).save().url
    except wandb.Error as error:
        raise UserError(
            f"wandb could not create a dashboard for {entity}/{project}: {error} "
            "Run `wandb login`, and check that the project exists."
        ) from None
