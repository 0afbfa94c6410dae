"""Writes docs/config.md from the schema."""

import json
from pathlib import Path
from typing import Literal, get_args, get_origin

from mdjrs.config.loading import schema_keys

INTRODUCTION = """# Config reference

A run takes the defaults below, then `--config FILE`, then each `--set KEY=VALUE`. In a file,
keys may be nested or dotted, and `data.pairs` is relative to the file. An unknown or repeated key
is an error. `--config paper` names the published settings. A loss with weight 0 is not computed.

The defaults are MDJRS-Net's, at the small [size](training.md#sizes). A compared method has its
own loss weights, and refuses a loss that it does not have.

This page is generated from `mdjrs/config/schema.py` by `python tests/config_page.py`.

| Key | Default | Meaning |
|---|---|---|
"""


def page():
    lines = []
    for key, field in schema_keys():
        choices = get_args(field.annotation) if get_origin(field.annotation) is Literal else ()
        options = f" One of {', '.join(f'`{c}`' for c in choices)}." if len(choices) > 1 else ""
        default = json.dumps(field.default).strip('"')
        lines.append(
            f"| `{key}` | `{default}` | {' '.join(field.description.split())}{options} |\n"
        )
    return INTRODUCTION + "".join(lines)


if __name__ == "__main__":
    (Path(__file__).parents[1] / "docs/config.md").write_text(page())
