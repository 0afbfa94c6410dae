"""The commands that train and compare models, each with its flags."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace, RawDescriptionHelpFormatter
from pathlib import Path
from typing import Any

from mdjrs.cli.flags import PAIRS_HELP, Commands, add_command, add_overwrite
from mdjrs.errors import InputError


def count(text: str) -> int:
    if not text.isdigit() or int(text) < 1:
        raise ArgumentTypeError(f"'{text}' is not a whole number above 0")
    return int(text)


def add_overrides(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="change one config key; may be repeated",
    )


def declare_train(commands: Commands) -> None:
    purpose = "train a model, on the built-in phantom unless given --pairs"
    _add_training_flags(add_command(commands, train, purpose))


def training_parser(description: str) -> ArgumentParser:
    """For a script that takes the flags of `mdjrs train`."""
    parser = ArgumentParser(
        description=description, formatter_class=RawDescriptionHelpFormatter, allow_abbrev=False
    )
    _add_training_flags(parser)
    return parser


def _add_training_flags(parser: ArgumentParser) -> None:
    parser.add_argument("--config", help="a YAML file, or a named config such as 'paper'")
    parser.add_argument("--pairs", type=Path, help=PAIRS_HELP)
    parser.add_argument(
        "--run-dir", type=Path, help="where the run is kept (default: a new folder in runs/)"
    )
    add_overrides(parser)
    parser.add_argument(
        "--resume", action="store_true", help="continue the run, or extend it to a larger budget"
    )
    parser.add_argument("--init", type=Path, metavar="RUN", help="start from this model's weights")
    add_overwrite(parser)


def run_settings(flags: Namespace) -> dict[str, Any]:
    """The flags as the keywords of `mdjrs.train`."""
    names = "config", "pairs", "run_dir", "resume", "init", "overwrite"
    return {name: getattr(flags, name) for name in names} | {"overrides": flags.set}


def train(flags: Namespace) -> None:
    from mdjrs.training import run

    run.train(**run_settings(flags))


def declare_ablate(commands: Commands) -> None:
    parser = add_command(commands, ablate, "run an ablation matrix, and write its tables")
    parser.add_argument(
        "--config", required=True, help="a matrix file, or a name such as 'ablations/smoke'"
    )
    parser.add_argument("--out", type=Path, help="the study's folder; calling again continues it")
    parser.add_argument(
        "--data-root", type=Path, default=Path(), help="where the matrix's data paths start"
    )
    add_overrides(parser)
    parser.add_argument(
        "--full-size", action="store_true", help="train at the published size and length"
    )
    parser.add_argument(
        "--dry-run", action="store_true", help="list the runs and their budget, and stop"
    )
    parser.add_argument(
        "--jobs", type=count, help="runs at a time (default: one a GPU, or one for two cores)"
    )
    parser.add_argument(
        "--cluster", choices=("slurm", "local"), help="submit each run through submitit"
    )
    parser.add_argument(
        "--submitit",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="such as slurm_partition=gpu",
    )
    add_overwrite(parser)


def ablate(flags: Namespace) -> None:
    from mdjrs.config.loading import parse_overrides
    from mdjrs.studies.matrix import describe_plan, load_matrix

    matrix, cells = load_matrix(flags.config, flags.set, flags.data_root, flags.full_size)
    if flags.dry_run:
        print(describe_plan(matrix, cells))
        return
    if not flags.out:
        raise InputError("give --out, or --dry-run")
    from mdjrs.studies.ablation import run_matrix

    options = parse_overrides(flags.submitit)
    run_matrix(matrix, cells, flags.out, flags.jobs, flags.cluster, options, flags.overwrite)


def declare_dashboard(commands: Commands) -> None:
    parser = add_command(commands, dashboard, "publish the W&B dashboard for a project")
    parser.add_argument("--entity", required=True, help="the W&B team or user")
    parser.add_argument("--project", default="mdjrs")


def dashboard(flags: Namespace) -> None:
    from mdjrs.reports.dashboard import publish

    print(publish(flags.entity, flags.project))
