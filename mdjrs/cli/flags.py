"""The commands and their flags."""

from argparse import ArgumentParser, ArgumentTypeError
from pathlib import Path

from mdjrs import __version__
from mdjrs.stages import STAGES

PAIRS_HELP = "a manifest, an image list, a Learn2Reg JSON file, or a folder with trainA and trainB"
MODEL_HELP = "a run folder, or its model.safetensors"


def label_ids(text: str) -> list[int]:
    try:
        return [int(part) for part in text.split(",")]
    except ValueError:
        raise ArgumentTypeError(f"'{text}' is not a list of ids such as 1,2") from None


def count(text: str) -> int:
    if not text.isdigit() or int(text) < 1:
        raise ArgumentTypeError(f"'{text}' is not a whole number above 0")
    return int(text)


def _add_overrides(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="change one config key; may be repeated",
    )


def _add_selection(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--split",
        choices=("train", "val", "test", "all"),
        help="the rows to use (default: test if the manifest has that split, else all)",
    )
    parser.add_argument(
        "--reverse", action="store_true", help="swap each row's moving and fixed scans"
    )


def build_parser() -> ArgumentParser:
    parser = ArgumentParser(
        prog="mdjrs", description="Align medical scans across domains, without labels."
    )
    parser.add_argument("--version", action="version", version=f"mdjrs {__version__}")
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, purpose: str) -> ArgumentParser:
        return subparsers.add_parser(name, help=purpose, description=purpose, allow_abbrev=False)

    train = command("train", "train a model, on the built-in phantom unless given --pairs")
    train.add_argument("--config", help="a YAML file, or a named config such as 'paper'")
    train.add_argument("--pairs", type=Path, help=PAIRS_HELP)
    train.add_argument(
        "--run-dir", type=Path, help="where the run is kept (default: a new folder in runs/)"
    )
    _add_overrides(train)
    train.add_argument("--resume", action="store_true", help="continue from the run's checkpoint")

    register = command("register", "align one pair of scans, or each pair of a manifest")
    register.add_argument("--moving", type=Path, help="the scan to deform")
    register.add_argument("--fixed", type=Path, help="the scan to match")
    register.add_argument(
        "--moving-labels", type=Path, help="a label map to carry along; it never steers"
    )
    register.add_argument("--moving-mask", type=Path, help="match only where this is not 0")
    register.add_argument("--fixed-mask", type=Path, help="match only where this is not 0")
    register.add_argument("--pairs", type=Path, help=PAIRS_HELP)
    _add_selection(register)
    register.add_argument("--model", type=Path, help=MODEL_HELP)
    register.add_argument(
        "--stop-after", choices=STAGES, default=STAGES[-1], help="the last stage to run"
    )
    register.add_argument("--out", type=Path, required=True, help="the folder to write to")

    evaluate = command("evaluate", "score fields against a manifest's labels and landmarks")
    evaluate.add_argument("--pairs", type=Path, required=True, help=PAIRS_HELP)
    evaluate.add_argument(
        "--fields", type=Path, required=True, help="a folder with SUBJECT/field.nii.gz"
    )
    _add_selection(evaluate)
    evaluate.add_argument(
        "--labels", type=label_ids, help="the ids to score, such as 1,2 (default: all)"
    )
    evaluate.add_argument("--out", type=Path, required=True, help="the folder to write to")

    warp = command("warp", "apply a field to an image, a label map or landmarks")
    warp.add_argument(
        "--field",
        type=Path,
        required=True,
        help="field.nii.gz, or inverse_field.nii.gz for the other way",
    )
    subject = warp.add_mutually_exclusive_group(required=True)
    subject.add_argument("--image", type=Path, help="an image, to pull onto the field's grid")
    subject.add_argument("--labels", type=Path, help="a label map, to pull onto the field's grid")
    subject.add_argument(
        "--points",
        type=Path,
        help="a CSV of x,y,z in LPS mm on the field's grid, to move as ITK does",
    )
    warp.add_argument("--out", type=Path, required=True, help="the file to write")

    synthesize = command("synthesize", "repaint a scan in the model's other domain")
    synthesize.add_argument("--model", type=Path, required=True, help=MODEL_HELP)
    synthesize.add_argument("--image", type=Path, required=True, help="a scan of the moving domain")
    synthesize.add_argument(
        "--reverse", action="store_true", help="the scan is of the fixed domain"
    )
    synthesize.add_argument("--out", type=Path, required=True, help="the file to write")

    inspect = command("inspect", "describe an image or a model")
    inspect.add_argument("path", type=Path)
    inspect.add_argument("--json", action="store_true", help="print one line of JSON")

    check = command("check", "list every fault in a data set, and draw a contact sheet")
    check.add_argument("--pairs", type=Path, required=True, help=PAIRS_HELP)
    check.add_argument(
        "--out",
        type=Path,
        default=Path("contact_sheet.png"),
        help="the picture to write (default: %(default)s)",
    )

    ablate = command("ablate", "run an ablation matrix, and write its tables")
    ablate.add_argument(
        "--config", required=True, help="a matrix file, or a name such as 'ablations/smoke'"
    )
    ablate.add_argument("--out", type=Path, help="the study's folder; calling again continues it")
    ablate.add_argument(
        "--data-root", type=Path, default=Path(), help="where the matrix's data paths start"
    )
    _add_overrides(ablate)
    ablate.add_argument(
        "--full-size", action="store_true", help="train at the published size and length"
    )
    ablate.add_argument(
        "--dry-run", action="store_true", help="list the runs and their budget, and stop"
    )
    ablate.add_argument(
        "--jobs", type=count, help="runs at a time (default: one a GPU, or one for two cores)"
    )
    ablate.add_argument(
        "--cluster", choices=("slurm", "local"), help="submit each run through submitit"
    )
    ablate.add_argument(
        "--submitit",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="such as slurm_partition=gpu",
    )

    dashboard = command("dashboard", "publish the W&B dashboard for a project")
    dashboard.add_argument("--entity", required=True, help="the W&B team or user")
    dashboard.add_argument("--project", default="mdjrs")

    benchmark = command("benchmark", "time training and inference against plain versions")
    benchmark.add_argument("--config", help="a YAML file, or a named config such as 'paper'")
    benchmark.add_argument("--pairs", type=Path, help="time on these scans (default: the phantom)")
    _add_overrides(benchmark)
    benchmark.add_argument("--rounds", type=count, default=7, help="timings to take the median of")
    benchmark.add_argument("--json", action="store_true", help="print one line of JSON")
    return parser
