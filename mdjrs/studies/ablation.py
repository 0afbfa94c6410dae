"""A whole study: check every cell, run those that have not finished, and write the results."""

import logging
import math
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from mdjrs.config.schema import Config
from mdjrs.errors import InputError, PartlyFailedError
from mdjrs.io.files import staged, write_text
from mdjrs.io.tables import write_table
from mdjrs.reports.charts import box_plots
from mdjrs.reports.pages import TITLES, write_page
from mdjrs.studies import launch, tables
from mdjrs.studies.matrix import Cell, Matrix
from mdjrs.studies.results import Run, Variant, group
from mdjrs.training.corpus import check_data
from mdjrs.training.folder import RunFolder
from mdjrs.training.tracking import start_wandb

log = logging.getLogger(__name__)


def run_matrix(
    matrix: Matrix,
    cells: Sequence[Cell],
    out: Path,
    jobs: int | None = None,
    cluster: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> None:
    out = out.resolve()
    if (out / "config.yaml").exists():
        raise InputError(
            f"{out} is a run folder, whose report would be overwritten; choose another --out"
        )
    waiting = [cell for cell in cells if not RunFolder(cell.folder(out)).summary.exists()]
    check_data({cell.name: cell.config for cell in waiting})
    with ExitStack() as held:
        RunFolder(out).claim(held)
        log.info("%d of %d runs are still to do.", len(waiting), len(cells))
        folders = [launch.prepare(cell, out) for cell in waiting]
        if cluster and folders:
            launch.run_on_cluster(folders, matrix.ranks, out, cluster, options or {})
        else:
            launch.run_locally(folders, matrix.ranks, jobs)
        runs = [Run.read(cell, out) for cell in cells]
        print(write_results(matrix, runs, out))
        _log_to_wandb(matrix, runs, cells[0].config, out)
    print(f"Report: {out / 'report.html'}")
    if failed := [str(run.folder.path / launch.LOG_FILE) for run in runs if not run.summary]:
        raise PartlyFailedError(
            "\n  ".join([f"{len(failed)} of {len(runs)} runs failed; see", *failed])
        )


def write_results(matrix: Matrix, runs: Sequence[Run], out: Path) -> str:
    """Gives the Markdown tables."""
    groups = group(runs)
    written = {
        title: tables.table(variants, matrix.reference) for title, variants in groups.items()
    }
    sections = [
        {"title": title, "table": written[title], **_figures(variants)}
        for title, variants in groups.items()
    ]
    with staged(out) as scratch:
        write_table(scratch / "results.csv", [run.row() for run in runs])
        write_table(
            scratch / "cases.csv", [run.labels | case for run in runs for case in run.cases]
        )
        write_text(scratch / "tables.md", tables.markdown(written))
        write_text(scratch / "tables.tex", tables.latex(written))
        failed = [run.cell.name for run in runs if not run.summary]
        write_page(
            scratch / "report.html",
            "study.html",
            title=f"Study: {matrix.name}",
            sections=sections,
            failed=failed,
        )
    return tables.markdown(written)


def _figures(variants: Sequence[Variant]) -> dict[str, Any]:
    dots = {
        TITLES[score]: {
            v.name: list(filter(math.isfinite, v.by_patient(score).values())) for v in variants
        }
        for score in tables.scores_shown(variants)
    }
    first_runs = {variant.name: variant.runs[0] for variant in variants}
    pictures = {
        name: np.asarray(Image.open(run.folder.picture))
        for name, run in first_runs.items()
        if run.folder.picture.exists()
    }
    return {"boxes": box_plots(dots), "pictures": pictures}


def _log_to_wandb(matrix: Matrix, runs: Sequence[Run], config: Config, out: Path) -> None:
    settings = config.wandb.model_copy(update={"variant": "results"})
    if settings.mode == "disabled":
        return
    import wandb

    rows = [run.row() for run in runs]
    columns = list(dict.fromkeys(name for row in rows for name in row))
    with start_wandb(
        settings, out, f"{matrix.name} results", matrix.model_dump(mode="json")
    ) as run:
        run.log(
            {"results": wandb.Table(columns, [[row.get(name) for name in columns] for row in rows])}
        )
