"""The commands that work on scans, each with its flags."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path

from mdjrs.cli.flags import MODEL_HELP, PAIRS_HELP, Commands, add_command
from mdjrs.cli.process import show
from mdjrs.errors import InputError
from mdjrs.stages import STAGES


def label_ids(text: str) -> list[int]:
    try:
        return [int(part) for part in text.split(",")]
    except ValueError:
        raise ArgumentTypeError(f"'{text}' is not a list of ids such as 1,2") from None


def _add_selection(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--split",
        choices=("train", "val", "test", "all"),
        help="the rows to use (default: test if the manifest has that split, else all)",
    )
    parser.add_argument(
        "--reverse", action="store_true", help="swap each row's moving and fixed scans"
    )


def declare_register(commands: Commands) -> None:
    parser = add_command(commands, register, "align one pair of scans, or each pair of a manifest")
    parser.add_argument("--moving", type=Path, help="the scan to deform")
    parser.add_argument("--fixed", type=Path, help="the scan to match")
    parser.add_argument(
        "--moving-labels", type=Path, help="a label map to carry along; it never steers"
    )
    parser.add_argument("--moving-mask", type=Path, help="match only where this is not 0")
    parser.add_argument("--fixed-mask", type=Path, help="match only where this is not 0")
    parser.add_argument("--pairs", type=Path, help=PAIRS_HELP)
    _add_selection(parser)
    parser.add_argument("--model", type=Path, help=MODEL_HELP)
    parser.add_argument(
        "--stop-after", choices=STAGES, default=STAGES[-1], help="the last stage to run"
    )
    parser.add_argument("--out", type=Path, required=True, help="the folder to write to")


def register(flags: Namespace) -> None:
    single = flags.moving, flags.fixed, flags.moving_labels, flags.moving_mask, flags.fixed_mask
    if flags.pairs and any(single):
        raise InputError(
            "with --pairs, the scans, labels and masks come from the manifest's columns"
        )
    if not flags.pairs and not (flags.moving and flags.fixed):
        raise InputError("give --moving and --fixed, or --pairs")
    if not flags.pairs and (flags.split or flags.reverse):
        raise InputError(
            "--split and --reverse go with --pairs; to reverse one pair, swap --moving and --fixed"
        )
    import mdjrs
    from mdjrs.api.cohort import register_all, register_case
    from mdjrs.data.cases import Case, Side

    model = mdjrs.load_model(flags.model) if flags.model else None
    if flags.pairs:
        register_all(flags.pairs, flags.out, flags.split, flags.reverse, model, flags.stop_after)
    else:
        moving, fixed = (
            Side(flags.moving, flags.moving_labels, flags.moving_mask),
            Side(flags.fixed, mask=flags.fixed_mask),
        )
        register_case(Case(flags.moving.name, moving, fixed), flags.out, model, flags.stop_after)


def declare_evaluate(commands: Commands) -> None:
    parser = add_command(
        commands, evaluate, "score fields against a manifest's labels and landmarks"
    )
    parser.add_argument("--pairs", type=Path, required=True, help=PAIRS_HELP)
    parser.add_argument(
        "--fields", type=Path, required=True, help="a folder with SUBJECT/field.nii.gz"
    )
    _add_selection(parser)
    parser.add_argument(
        "--labels", type=label_ids, help="the ids to score, such as 1,2 (default: all)"
    )
    parser.add_argument("--out", type=Path, required=True, help="the folder to write to")


def evaluate(flags: Namespace) -> None:
    from mdjrs.api.evaluate import evaluate
    from mdjrs.evaluation.results import headline

    summary = evaluate(
        flags.pairs, flags.fields, flags.out, flags.split, flags.reverse, flags.labels
    )
    print(f"{headline(summary)}\nReport: {flags.out / 'report.html'}")


def declare_warp(commands: Commands) -> None:
    parser = add_command(commands, warp, "apply a field to an image, a label map or landmarks")
    parser.add_argument(
        "--field",
        type=Path,
        required=True,
        help="field.nii.gz, or inverse_field.nii.gz for the other way",
    )
    subject = parser.add_mutually_exclusive_group(required=True)
    subject.add_argument("--image", type=Path, help="an image, to pull onto the field's grid")
    subject.add_argument("--labels", type=Path, help="a label map, to pull onto the field's grid")
    subject.add_argument(
        "--points",
        type=Path,
        help="a CSV of x,y,z in LPS mm on the field's grid, to move as ITK does",
    )
    parser.add_argument("--out", type=Path, required=True, help="the file to write")


def warp(flags: Namespace) -> None:
    from mdjrs.api.warp import warp_points, warp_scan

    if flags.points:
        warp_points(flags.field, flags.points, flags.out)
    else:
        warp_scan(flags.field, flags.image or flags.labels, flags.out, labels=bool(flags.labels))


def declare_synthesize(commands: Commands) -> None:
    parser = add_command(commands, synthesize, "repaint a scan in the model's other domain")
    parser.add_argument("--model", type=Path, required=True, help=MODEL_HELP)
    parser.add_argument("--image", type=Path, required=True, help="a scan of the moving domain")
    parser.add_argument("--reverse", action="store_true", help="the scan is of the fixed domain")
    parser.add_argument("--out", type=Path, required=True, help="the file to write")


def synthesize(flags: Namespace) -> None:
    from mdjrs.io.files import protect_inputs
    from mdjrs.io.images import write_scan
    from mdjrs.methods.model import load_model

    protect_inputs([flags.out], [flags.image, flags.model])
    write_scan(flags.out, load_model(flags.model).synthesize_scan(flags.image, flags.reverse))


def declare_inspect(commands: Commands) -> None:
    parser = add_command(commands, inspect, "describe an image or a model")
    parser.add_argument("path", type=Path)
    parser.add_argument("--json", action="store_true", help="print one line of JSON")


def inspect(flags: Namespace) -> None:
    if flags.path.suffix == ".safetensors" or (flags.path / "config.yaml").is_file():
        from mdjrs.methods.model import load_model

        facts = load_model(flags.path, "cpu").describe()
    else:
        from mdjrs.io.images import describe, read_scan

        facts = describe(read_scan(flags.path))
    show(facts, flags.json)


def declare_check(commands: Commands) -> None:
    parser = add_command(
        commands, check, "list every fault in a data set, and draw a contact sheet"
    )
    parser.add_argument("--pairs", type=Path, required=True, help=PAIRS_HELP)
    parser.add_argument(
        "--out",
        type=Path,
        default=Path("contact_sheet.png"),
        help="the picture to write (default: %(default)s)",
    )


def check(flags: Namespace) -> None:
    from mdjrs.reports.contact_sheet import check_and_draw

    print(f"{check_and_draw(flags.pairs, flags.out)} rows, no faults. Contact sheet: {flags.out}")
