"""The W&B workspace for a project's runs, defined in code."""

import wandb
import wandb_workspaces.reports.v2 as panels
import wandb_workspaces.workspaces as workspaces

from mdjrs.errors import InputError

CURVES = {
    "Pretraining and the registrar": (
        "loss/ncc",
        "loss/smooth",
        "loss/anchor",
        "loss/sigma_p",
        "loss/known_field",
    ),
    "Warm-up and the generators": (
        "loss/paired",
        "loss/structure",
        "loss/cycle",
        "loss/adversarial",
    ),
    "Joint stage: feedback": (
        "loss/dadv",
        "loss/dc",
        "loss/discriminator_field",
        "loss/discriminator_x",
        "loss/discriminator_y",
    ),
    "Validation": ("val/dice", "val/similarity", "val/folds"),
}
COMPARED = ("dice", "asd_mm", "folds", "synthesis_ssim", "synthesis_drift_mm")


def workspace(entity: str, project: str) -> workspaces.Workspace:
    def lines(*keys: str) -> panels.LinePlot:
        return panels.LinePlot(title=keys[0], x="step", y=list(keys))

    contents = {title: [lines(key) for key in keys] for title, keys in CURVES.items()}
    contents["The gate"] = [
        lines("gate/fid", "gate/threshold", "gate/real_fid"),
        lines("gate/open"),
    ]
    contents["Images"] = [
        panels.MediaBrowser(media_keys=[key]) for key in ("val/images", "final/images")
    ]
    contents["Variants compared"] = [
        *(
            panels.BarPlot(
                title=key, metrics=[key], groupby_aggfunc="mean", groupby_rangefunc="stddev"
            )
            for key in COMPARED
        ),
        panels.WeavePanelSummaryTable(table_name="results"),
    ]
    return workspaces.Workspace(
        entity=entity,
        project=project,
        name="mdjrs",
        sections=[
            workspaces.Section(name=name, panels=some, is_open=True)
            for name, some in contents.items()
        ],
        settings=workspaces.WorkspaceSettings(x_axis="step"),
        runset_settings=workspaces.RunsetSettings(
            groupby=[workspaces.Metric("Group"), workspaces.Metric("JobType")]
        ),
    )


def publish(entity: str, project: str) -> str:
    """Gives the dashboard's address."""
    try:
        return workspace(entity, project).save().url
    except wandb.Error as error:
        raise InputError(
            f"W&B did not take the dashboard: {error}. Run `wandb login` first"
        ) from None
