"""Time every command and Python entry point, each as a whole process, on a tiny and a large pair.

python experiments/command_times.py [--json] [--sizes tiny] [--only warp] [--against CHECKOUT]
"""

import json
import multiprocessing
import os
import re
import shlex
import subprocess
import sys
import tempfile
import time
from argparse import ArgumentParser
from dataclasses import asdict, dataclass
from pathlib import Path

SHAPES = {"tiny": (16, 32, 32), "large": (300, 512, 512)}
LARGEST_PHANTOM = (75, 128, 128)  # A larger pair is this one enlarged, with fresh noise.
PAIR = "--moving {data}/moving.nii.gz --fixed {data}/fixed.nii.gz"
FIELD = "--field {data}/fields/case/field.nii.gz"
SHORT_RUN = "--set train.steps=10 --set gate.mode=off --set wandb.mode=disabled"
PYTHON_PAIR = "'{data}/moving.nii.gz', '{data}/fixed.nii.gz'"

# What is timed, in order. Each is the arguments of `mdjrs`, or Python that follows `import mdjrs`.
COMMANDS = {
    "--help": "--help",
    "train, 10 steps": f"train --pairs {{data}}/pairs.csv --run-dir model {SHORT_RUN}",
    "ablate, 3 runs": f"ablate --config ablations/smoke --out study {SHORT_RUN}",
    "inspect": "inspect {data}/moving.nii.gz",
    "check": "check --pairs {data}/pairs.csv --out {out}.png",
    "register": f"register {PAIR} --out {{out}}",
    "register --model": f"register {PAIR} --model model --out {{out}}",
    "register --pairs": "register --pairs {data}/pairs.csv --out {size}_cohort",
    "register --pairs, again": "register --pairs {data}/pairs.csv --out {size}_cohort",
    "warp --image": f"warp {FIELD} --image {{data}}/moving.nii.gz --out {{out}}.nii.gz",
    "warp --labels": f"warp {FIELD} --labels {{data}}/moving_labels.nii.gz --out {{out}}.nii.gz",
    "warp --points": f"warp {FIELD} --points {{data}}/points.csv --out {{out}}.csv",
    "compose": f"compose {FIELD} --field {{data}}/turn.tfm --out {{out}}.nii.gz",
    "evaluate": "evaluate --pairs {data}/pairs.csv --fields {data}/fields --out {out}",
    "synthesize": "synthesize --model model --image {data}/moving.nii.gz --out {out}.nii.gz",
    "mdjrs.register": f"mdjrs.register({PYTHON_PAIR}).moved",
    "mdjrs.register, model": f"mdjrs.register({PYTHON_PAIR}, 'model').moved",
    "mdjrs.load_model": "mdjrs.load_model('model')",
    "model.synthesize": "mdjrs.load_model('model').synthesize('{data}/moving.nii.gz')",
}
TRAINING = "train, 10 steps"  # It makes the model that the others use.
TINY_ONLY = ("--help", TRAINING, "ablate, 3 runs", "mdjrs.load_model")


@dataclass(frozen=True)
class Timing:
    command: str
    size: str
    version: str
    wall_s: float
    cpu_s: float
    peak_gb: float
    exit_code: int


def write_inputs(folder: Path, shape: tuple[int, ...]) -> None:
    """A phantom pair with its labels and its true field."""
    import numpy as np
    import SimpleITK as sitk

    from mdjrs.data.synthetic.phantom import phantom
    from mdjrs.geometry.grid import Scan
    from mdjrs.geometry.transform import Flow, Transform, resample
    from mdjrs.io.images import write_scan

    pair = phantom(0, min(shape, LARGEST_PHANTOM))
    grid, rng = pair.fixed.grid.resized(shape), np.random.default_rng(0)
    for side in ("moving", "fixed"):
        image = resample(getattr(pair, side), grid).array
        image += 5 * rng.standard_normal(shape, np.float32)
        write_scan(folder / f"{side}.nii.gz", Scan(image.astype(np.int16), grid))
        labels = resample(getattr(pair, f"{side}_labels"), grid, labels=True)
        write_scan(folder / f"{side}_labels.nii.gz", labels)
    truth = Transform(np.eye(4), Flow(pair.field, pair.fixed.grid))
    write_scan(folder / "fields/case/field.nii.gz", Scan(truth.vectors_mm(grid), grid))
    sitk.WriteTransform(sitk.Euler3DTransform(grid.centre_mm, 0, 0, 0.1), folder / "turn.tfm")
    (folder / "points.csv").write_text("x,y,z\n200,200,200\n")
    columns = ["moving", "fixed", "moving_labels", "fixed_labels"]
    manifest = f"subject,{','.join(columns)}\ncase,{','.join(f'{c}.nii.gz' for c in columns)}\n"
    (folder / "pairs.csv").write_text(manifest)


def measure(line: str, folder: Path, checkout: Path) -> tuple[float, float, float, int]:
    """Wall and CPU seconds, peak memory in GB, and the exit code."""
    is_python = line.startswith("mdjrs.")
    arguments = (
        ["-c", f"import mdjrs; {line}"] if is_python else ["-m", "mdjrs", *shlex.split(line)]
    )
    start = time.perf_counter()
    with (folder / "log.txt").open("a") as log:
        process = subprocess.Popen(
            [sys.executable, *arguments],
            cwd=folder,
            env=os.environ | {"PYTHONPATH": str(checkout)},
            stdout=log,
            stderr=log,
        )
        _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    peak_gb = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime, peak_gb, process.returncode


def time_commands(
    work: Path, checkouts: dict[str, Path], sizes: list[str], only: str
) -> list[Timing]:
    wanted = [name for name in COMMANDS if re.search(only, name)]
    rows = [(n, size) for size in sizes for n in wanted if size == "tiny" or n not in TINY_ONLY]
    if any("model" in COMMANDS[name] for name in wanted):
        rows = list(dict.fromkeys([(TRAINING, "tiny"), *rows]))
    for size in {size for _, size in rows}:
        if not (work / size / "pairs.csv").exists():
            # In a process of its own, since a child starts with its parent's peak memory.
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                pool.apply(write_inputs, (work / size, SHAPES[size]))
    timings = []
    with tempfile.TemporaryDirectory(dir=work) as outputs:
        for index, (name, size) in enumerate(rows):
            line = COMMANDS[name].format(data=work / size, size=size, out=index)
            for version, checkout in checkouts.items():
                (folder := Path(outputs, version)).mkdir(exist_ok=True)
                timings.append(Timing(name, size, version, *measure(line, folder, checkout)))
                if timings[-1].exit_code:
                    last_words = (folder / "log.txt").read_text().splitlines()[-1:]
                    print(f"{name} failed ({size}, {version}):", *last_words, file=sys.stderr)
    return timings


def table(timings: list[Timing]) -> str:
    """In Markdown. A cell is wall seconds, CPU seconds and peak memory."""
    cells = {
        (t.command, f"{t.size}, {t.version}"): "failed"
        if t.exit_code
        else f"{t.wall_s:.1f} s, {t.cpu_s:.1f} CPU s, {t.peak_gb:.2f} GB"
        for t in timings
    }
    commands, columns = (list(dict.fromkeys(keys)) for keys in zip(*cells, strict=True))
    lines = [["Command", *columns], ["---"] * (1 + len(columns))]
    lines += [[f"`{c}`", *(cells.get((c, column), "") for column in columns)] for c in commands]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--only", default="", metavar="REGEX", help="the commands to time")
    parser.add_argument("--against", type=Path, help="another checkout, to time in the same run")
    parser.add_argument("--work", type=Path, help="a folder that keeps the inputs for next time")
    parser.add_argument("--json", action="store_true", help="print one line of JSON")
    flags = parser.parse_args()
    checkouts = {"this": Path(__file__).resolve().parents[1]}
    if flags.against:
        checkouts["other"] = flags.against.resolve()
    with tempfile.TemporaryDirectory() as scratch:
        work = (flags.work or Path(scratch)).resolve()
        work.mkdir(parents=True, exist_ok=True)
        timings = time_commands(work, checkouts, flags.sizes, flags.only)
    print(json.dumps(list(map(asdict, timings))) if flags.json else table(timings))


if __name__ == "__main__":
    main()
