"""What the commands' flags have in common."""

from argparse import ArgumentParser, Namespace, _SubParsersAction
from collections.abc import Callable
from typing import TypeAlias

Commands: TypeAlias = _SubParsersAction

PAIRS_HELP = "a manifest, an image list, a Learn2Reg JSON file, or a folder with trainA and trainB"
MODEL_HELP = "a run folder, or its model.safetensors"


def add_command(
    commands: Commands, work: Callable[[Namespace], None], purpose: str
) -> ArgumentParser:
    """A command that is named after the function that does its work."""
    parser = commands.add_parser(
        work.__name__, help=purpose, description=purpose, allow_abbrev=False
    )
    parser.set_defaults(work=work)
    return parser


def add_overwrite(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--overwrite",
        action="store_true",
        help="replace files that are not this command's output for the same scans",
    )
