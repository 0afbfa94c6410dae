"""A whole study: check every cell, run those that have not finished, and write the results."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from mdjrs.config.schema import Config
from mdjrs.errors import InputError, PartlyFailedError
from mdjrs.io.provenance import Provenance, own_outputs, place_of
from mdjrs.studies import launch
from mdjrs.studies.matrix import Cell, Matrix
from mdjrs.studies.report import FILES, write_results
from mdjrs.studies.results import Run, Variant, group
from mdjrs.studies.yardsticks import yardsticks
from mdjrs.training.corpus import check_data
from mdjrs.training.folder import RunFolder
from mdjrs.training.tracking import log_table, start_wandb

log = logging.getLogger(__name__)


def run_matrix(
    matrix: Matrix,
    cells: Sequence[Cell],
    out: Path,
    jobs: int | None = None,
    cluster: str | None = None,
    options: Mapping[str, Any] | None = None,
    overwrite: bool = False,
) -> None:
    out = out.resolve()
    waiting = [cell for cell in cells if not RunFolder(cell.folder(out)).summary.exists()]
    check_data({cell.name: cell.config for cell in waiting})
    _require_fields(matrix)
    manifests = sorted({Path(cell.config.data.pairs) for cell in cells if cell.config.data.pairs})
    contents = sorted({cell.contents for cell in cells})
    provenance = Provenance("ablate", contents, list(map(place_of, manifests)))
    outputs = [out / name for name in FILES]
    with ExitStack() as held:
        RunFolder(out).claim(held)
        held.enter_context(
            own_outputs(outputs, provenance, manifests, overwrite or _unrecorded(out))
        )
        log.info("%d of %d runs are still to do.", len(waiting), len(cells))
        folders = [launch.prepare(cell, out) for cell in waiting]
        if cluster and folders:
            launch.run_on_cluster(folders, matrix.ranks, out, cluster, options or {})
        else:
            launch.run_locally(folders, matrix.ranks, jobs)
        runs = [Run.read(cell, out) for cell in cells]
        groups = {title: _with_yardsticks(rows, matrix, out) for title, rows in group(runs).items()}
        print(write_results(matrix, runs, groups, out))
        _log_to_wandb(matrix, runs, cells[0].config, out)
    print(f"Report: {out / 'report.html'}")
    if failed := [str(run.folder.log) for run in runs if not run.summary]:
        heading = f"{len(failed)} of {len(runs)} runs failed; see"
        raise PartlyFailedError("\n  ".join([heading, *failed]))


def _unrecorded(out: Path) -> bool:
    """Whether this is a study of format 1, which kept no record of its outputs."""
    is_study = (out / "results.csv").exists() and any(out.glob(f"runs/*/{launch.SETTINGS_FILE}"))
    return is_study and not any(out.glob(".*.mdjrs"))


def _require_fields(matrix: Matrix) -> None:
    for tool, folders in matrix.fields.items():
        for folder in folders.values():
            if not folder.is_dir():
                raise InputError(f"there is no folder {folder}, for the fields of {tool}")


def _with_yardsticks(variants: list[Variant], matrix: Matrix, out: Path) -> list[Variant]:
    runs = [run for variant in variants for run in variant.runs]
    task = runs[0].cell.task
    outside = {tool: folders[task] for tool, folders in matrix.fields.items() if task in folders}
    return yardsticks(runs, outside, out / "cache") + variants


def _log_to_wandb(matrix: Matrix, runs: Sequence[Run], config: Config, out: Path) -> None:
    settings = config.wandb.model_copy(update={"variant": "results"})
    if settings.mode == "disabled":
        return
    import wandb

    rows = [run.row() for run in runs]
    columns = list(dict.fromkeys(name for row in rows for name in row))
    table = wandb.Table(columns, [[row.get(name) for name in columns] for row in rows])
    # The rest of a matrix can hold this machine's paths.
    about = matrix.model_dump(include={"name", "directions", "seeds", "folds", "reference"})
    with start_wandb(settings, out, f"{matrix.name} results", about) as run:
        log_table(run, "results", table, out)
