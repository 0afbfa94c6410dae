"""The checkpoint file: tensors and plain values, with a format version."""

import re
import zipfile
from collections.abc import Sequence
from pathlib import Path

import torch

from mdjrs.errors import InputError
from mdjrs.io.files import atomic

FORMAT_VERSION = 2


def save_checkpoint(path: Path, state: dict) -> None:
    with atomic(path, durable=True) as scratch, scratch.open("wb") as file:
        try:
            torch.save(state | {"format_version": FORMAT_VERSION}, file)
        except RuntimeError as error:
            raise OSError(f"cannot write {path}; is the disk full?") from error


def load_checkpoint(path: Path, networks: Sequence[str]) -> dict:
    """In today's format. `networks` are the method's, by name and in order."""
    try:
        with zipfile.ZipFile(path) as archive:
            if archive.testzip():  # torch.load checks no checksum.
                raise ValueError("a checksum does not match")
        state = torch.load(path, "cpu", weights_only=True)
        version = int(state["format_version"])
    except Exception as error:  # A damaged archive fails in many ways.
        cause = re.split(r"[.\n]", str(error))[0]
        raise InputError(f"{path} is damaged ({cause}); nothing was changed") from None
    if version > FORMAT_VERSION:
        raise InputError(f"{path} has format version {version}; upgrade mdjrs to open it")
    return _from_format_1(state, networks) if version == 1 else state


def _from_format_1(state: dict, networks: Sequence[str]) -> dict:
    """It listed the optimisers unnamed, with one loss scale, and kept the best FIDs in memory."""
    updater, progress = state.pop("updater"), state["progress"]
    state["optimisers"] = {
        name: {"adam": adam["state"], "scaler": updater["scaler"]}
        for name, adam in zip(networks, updater["optimisers"], strict=True)
    }
    progress["best_fids"] = {
        direction: float(memory.pop(key))
        for memory in state["memories"]
        for key, direction in (("best_fid_0", "y_to_x"), ("best_fid_1", "x_to_y"))
        if key in memory
    }
    progress["seconds"]["validation"] = 0.0
    progress["realigned"] = False  # Its realigned pairs had other names.
    return state
