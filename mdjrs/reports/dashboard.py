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
    "Validation": ("val/dice", "val/dice_network", "val/similarity", "val/folds"),
    "Optimisers": (
        "rate/generators",
        "rate/registrar",
        "gradient/generators",
        "gradient/registrar",
    ),
    "Speed and memory": ("machine/samples_per_second", "machine/peak_memory_gb"),
}
COMPARED = ("dice", "asd_mm", "folds", "synthesis_ssim", "synthesis_drift_mm")


def workspace(entity: str, project: str) -> workspaces.Workspace:
    def lines(*keys: str) -> panels.LinePlot:
        return panels.LinePlot(title=keys[0], x="step", y=list(keys))

    contents = {title: [lines(key) for key in keys] for title, keys in CURVES.items()}
    contents["The gate"] = [
        *(
            lines(f"gate/fid_{way}", f"gate/threshold_{way}", f"gate/real_fid_{way}")
            for way in ("x_to_y", "y_to_x")
        ),
        lines("gate/open"),
    ]
    contents["Images"] = [
        panels.MediaBrowser(media_keys=[key])
        for key in ("val/images", "val/synthesis", "val/labels", "final/images")
    ] + [panels.WeavePanelSummaryTable(table_name="final/cases")]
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
