"""Register a manifest's pairs with another tool, into fields that `mdjrs evaluate` scores.

    python experiments/peers.py ants pairs.csv fields [--split test]
    mdjrs evaluate --pairs pairs.csv --fields fields --out scores

Run it in an environment of its own that has SimpleITK and the peer: `antspyx`, `convexadam`,
`fireants` or `itk-elastix`. It does not import mdjrs. Each peer runs near its defaults.
"""

import argparse
import csv
import math
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import SimpleITK as sitk

CONVEXADAM_VOXELS, CONVEXADAM_COARSEST_MM = 5e6, 3.0
FIREANTS_LEAST_SIDE = 33


@dataclass(frozen=True)
class Job:
    moving: Path
    fixed: Path
    scratch: Path

    def images(self) -> list[sitk.Image]:
        """The fixed scan, and then the moving one."""
        return [sitk.ReadImage(path, sitk.sitkFloat32) for path in (self.fixed, self.moving)]


def run_ants(job: Job) -> sitk.Image:
    """`SyN`: an affine fit and symmetric normalisation, on mutual information."""
    import ants

    fixed, moving = ants.image_read(str(job.fixed)), ants.image_read(str(job.moving))
    found = ants.registration(fixed, moving, "SyN", outprefix=str(job.scratch / "syn"))
    whole = str(job.scratch / "whole")
    return sitk.ReadImage(
        ants.apply_transforms(fixed, moving, found["fwdtransforms"], compose=whole)
    )


def run_convexadam(job: Job) -> sitk.Image:
    """MIND, a discrete search of 20 voxels each way, and Adam. It takes volumes only."""
    import torch
    from convexAdam.convex_adam_MIND import convex_adam_pt

    fixed, moving = job.images()
    fitting_mm = (math.prod(_extent_mm(fixed)) / CONVEXADAM_VOXELS) ** (1 / 3)
    is_trunk = fitting_mm > 1.7
    spacing_mm = CONVEXADAM_COARSEST_MM if is_trunk else max(fitting_mm, min(fixed.GetSpacing()))
    target = _in_cubes(fixed, spacing_mm)
    tensors = [
        torch.from_numpy(sitk.GetArrayFromImage(i)) for i in (target, sitk.Resample(moving, target))
    ]
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    steps = convex_adam_pt(*tensors, grid_sp=4, disp_hw=5, dtype=torch.float32, device=device)
    to_lps = spacing_mm * np.reshape(target.GetDirection(), (3, 3))[:, ::-1]
    field = sitk.GetImageFromArray(steps @ to_lps.T, isVector=True)
    field.CopyInformation(target)
    return field


def run_elastix(job: Job) -> sitk.Image:
    """The default maps for a translation, and for a B-spline with knots 24 mm apart."""
    import itk

    fixed, moving = itk.imread(str(job.fixed), itk.F), itk.imread(str(job.moving), itk.F)
    stages = itk.ParameterObject.New()
    for stage in (("translation", 3), ("bspline", 3, 24.0)):
        stages.AddParameterMap(stages.GetDefaultParameterMap(*stage))
    _, found = itk.elastix_registration_method(fixed, moving, parameter_object=stages)
    field = itk.transformix_deformation_field(moving, found, output_directory=str(job.scratch))
    itk.imwrite(field, str(job.scratch / "whole.mha"))
    return sitk.ReadImage(job.scratch / "whole.mha")


def run_fireants(job: Job) -> sitk.Image:
    """Moments, an affine fit and greedy steps, on local correlation: meant for one modality."""
    import torch
    from fireants.io import BatchedImages, Image
    from fireants.registration.affine import AffineRegistration
    from fireants.registration.greedy import GreedyRegistration
    from fireants.registration.moments import MomentsRegistration

    scans = [sitk.RescaleIntensity(scan, 0, 1) for scan in job.images()]
    mean_mm = math.prod(scans[0].GetSpacing()) ** (1 / scans[0].GetDimension())
    spacing_mm = min(mean_mm, *(min(_extent_mm(scan)) / FIREANTS_LEAST_SIDE for scan in scans))
    device = "cuda" if torch.cuda.is_available() else "cpu"
    pair = [BatchedImages([Image(_in_cubes(scan, spacing_mm), device=device)]) for scan in scans]
    shared = {"cc_kernel_size": 5, "progress_bar": False}
    stage = MomentsRegistration(1, *pair)
    stage.optimize()
    start = stage.get_affine_init()
    stage = AffineRegistration(
        [4, 2], [100, 50], *pair, optimizer_lr=3e-3, init_rigid=start, **shared
    )
    stage.optimize()
    start = stage.get_affine_matrix().detach()
    stage = GreedyRegistration([4, 2, 1], [200, 100, 25], *pair, init_affine=start, **shared)
    stage.optimize()
    stage.save_as_ants_transforms(str(job.scratch / "whole.nii"))
    return sitk.ReadImage(job.scratch / "whole.nii")


PEERS: dict[str, Callable[[Job], sitk.Image]] = {
    "ants": run_ants,
    "convexadam": run_convexadam,
    "elastix": run_elastix,
    "fireants": run_fireants,
}


def _extent_mm(image: sitk.Image) -> np.ndarray:
    return np.multiply(image.GetSize(), image.GetSpacing())


def _in_cubes(image: sitk.Image, spacing_mm: float) -> sitk.Image:
    return sitk.Resample(
        image,
        size=np.round(_extent_mm(image) / spacing_mm).astype(int).tolist(),
        outputOrigin=image.GetOrigin(),
        outputSpacing=[spacing_mm] * image.GetDimension(),
        outputDirection=image.GetDirection(),
    )


def _pairs(manifest: Path, split: str) -> Iterator[tuple[str, Path, Path]]:
    with manifest.open(newline="", encoding="utf-8-sig") as table:
        for row in csv.DictReader(table):
            if split == "all" or row.get("split", split) == split:
                yield (
                    row["subject"],
                    manifest.parent / row["moving"],
                    manifest.parent / row["fixed"],
                )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("peer", choices=PEERS)
    parser.add_argument("pairs", type=Path, help="a CSV with the columns subject, moving and fixed")
    parser.add_argument("out", type=Path)
    parser.add_argument("--split", default="test", help="train, val, test or all")
    flags = parser.parse_args()
    for subject, moving, fixed in _pairs(flags.pairs, flags.split):
        began, folder = time.perf_counter(), flags.out / subject
        with tempfile.TemporaryDirectory() as scratch:
            field = PEERS[flags.peer](Job(moving, fixed, Path(scratch)))
        field = sitk.Resample(field, sitk.ReadImage(fixed), useNearestNeighborExtrapolator=True)
        folder.mkdir(parents=True, exist_ok=True)
        sitk.WriteImage(sitk.Cast(field, sitk.sitkVectorFloat32), folder / "field.nii.gz")
        print(f"{subject}: {time.perf_counter() - began:.1f} s", flush=True)


if __name__ == "__main__":
    main()
