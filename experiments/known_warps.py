"""Cut one patient's two scans into pairs of slices at the same level, with a known motion.

python experiments/known_warps.py plain.nii.gz venous.nii.gz slices

The scans are registered first, so what that leaves unaligned is a floor under every error.
"""

from argparse import ArgumentParser
from pathlib import Path

import numpy as np
import SimpleITK as sitk
import torch

import mdjrs
from mdjrs.data.source import Source
from mdjrs.data.synthetic.phantom import smooth_noise
from mdjrs.geometry import fields
from mdjrs.geometry.grid import Grid, Scan, apply_affine
from mdjrs.geometry.points import inside
from mdjrs.io.images import read_scan, write_scan
from mdjrs.io.tables import write_table

MOTION_MM_BY_NODES = {4: 5.0, 7: 3.0}
LANDMARKS = 200
# Each split's slab, as shares of the slices, and its warps of each slice. Gaps keep them apart.
SPLITS = {"train": (0, 0.6, 4), "val": (0.63, 0.73, 1), "test": (0.76, 1, 2)}
LEAST_COVERED = 0.95  # Of a slice's body, by the moved scan.


def warped(image: Scan, points: np.ndarray, rng: np.random.Generator) -> tuple[Scan, np.ndarray]:
    """The slice under a random warp, and the millimetres to which that takes these pixels."""
    grid, pixels = image.grid, torch.from_numpy(image.array.astype(np.float32))[None, None]
    noise_mm = sum(mm * smooth_noise(rng, 2, n, grid.shape) for n, mm in MOTION_MM_BY_NODES.items())
    velocity = noise_mm / fields.per_axis(grid.spacing_mm.tolist(), pixels)
    array = fields.warp(pixels, fields.integrate(velocity))[0, 0].numpy()
    moves = fields.integrate(-velocity)[0].numpy()[:, *points.T].T
    return Scan(array, grid), apply_affine(grid.affine, points + moves)


def write_pairs(moving: Path, fixed: Path, out: Path) -> None:
    """Both sides are warped, or a GAN would learn that one domain is the crooked one."""
    scan, rng = read_scan(fixed), np.random.default_rng(0)
    moved = sitk.GetArrayFromImage(mdjrs.register(moving, fixed).moved)
    body = Source.of(scan, float(scan.grid.spacing_mm.min())).body[0, 0].numpy() > 0
    covered = (body & (moved > moved.min())).sum((1, 2)) > LEAST_COVERED * body.sum((1, 2))
    levels, grid = np.flatnonzero(covered), Grid.regular(body.shape[1:], scan.grid.spacing_mm[1:])
    rows: list[dict[str, str]] = []
    for split, (start, stop, warps) in SPLITS.items():
        for level in levels[int(start * len(levels)) : int(stop * len(levels))].repeat(warps):
            row = {"subject": f"pair{len(rows):03}", "split": split}
            points = rng.choice(np.argwhere(body[level]), LANDMARKS)
            sides = [warped(Scan(v[level], grid), points, rng) for v in (moved, scan.array)]
            shown = np.all([inside(grid, points_mm.T) for _, points_mm in sides], 0)
            for side, (image, points_mm) in zip(("moving", "fixed"), sides, strict=True):
                stem = f"{row['subject']}_{side}"
                row |= {side: f"{stem}.nii.gz", f"{side}_landmarks": f"{stem}.csv"}
                write_scan(out / row[side], image)
                write_table(out / f"{stem}.csv", [{"x": x, "y": y} for x, y in points_mm[shown]])
            rows.append(row)
    write_table(out / "pairs.csv", rows)


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    for name in ("moving", "fixed", "out"):
        parser.add_argument(name, type=Path)
    write_pairs(**vars(parser.parse_args()))
