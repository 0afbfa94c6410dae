"""The model file: weights in safetensors, and JSON that describes them."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from mdjrs.config.loading import build_config, build_plan, flatten, shareable
from mdjrs.config.migration import migrated
from mdjrs.data.domains import Domain
from mdjrs.data.look import Look
from mdjrs.errors import InputError
from mdjrs.io.files import atomic
from mdjrs.methods.base import Method
from mdjrs.methods.catalogue import ENTRY_POINTS, installed_method

MODEL_FILE = "model.safetensors"
FORMAT_VERSION = 2


def describe(method: Method, looks: Sequence[Look]) -> dict[str, Any]:
    return {
        "format_version": FORMAT_VERSION,
        "domains": [asdict(look) for look in looks],
        "config": shareable(method.plan),
    }


def write_model(path: Path, method: Method, looks: Sequence[Look]) -> None:
    weights = {name: tensor.cpu().contiguous() for name, tensor in method.state_dict().items()}
    with atomic(path, durable=True) as scratch:
        scratch.write_bytes(save(weights, {"mdjrs": json.dumps(describe(method, looks))}))


def read_model(path: Path, own_class: type[Method] | None) -> tuple[Method, list[Look]]:
    file = path / MODEL_FILE if path.is_dir() else path
    if not file.is_file():
        raise InputError(f"there is no model at {file}")
    damaged = f"{file} is damaged or is not an mdjrs model"
    try:
        with safe_open(file, "pt") as stored:
            about = json.loads((stored.metadata() or {})["mdjrs"])
            weights = {name: stored.get_tensor(name) for name in stored.keys()}  # noqa: SIM118
        newer = about["format_version"] > FORMAT_VERSION
        if not newer:
            settings = migrated(flatten(about["config"]))
            config = build_config(settings)
            looks = [Look(**about["domains"][domain]) for domain in Domain]
    except (SafetensorError, LookupError, TypeError, ValueError, AttributeError) as error:
        raise InputError(f"{damaged}: {error}") from None
    if newer:
        raise InputError(
            f"{file} has format version {about['format_version']}; upgrade mdjrs to open it"
        )
    if not all(tensor.isfinite().all() for tensor in weights.values()):
        raise InputError(f"{damaged}: some of its weights are not finite")
    kind = own_class or installed_method(config.method)
    if kind is None:
        raise InputError(
            f"{file} needs the method {config.method}, and a model file may not import code. "
            f"Install it under the entry point '{ENTRY_POINTS}', or pass its class to load_model"
        )
    method = kind(build_plan(kind.defaults(config) | settings))
    try:
        method.load_state_dict(weights)
    except RuntimeError as error:
        raise InputError(f"{damaged} of {kind.__name__}: {error}") from None
    return method, looks
