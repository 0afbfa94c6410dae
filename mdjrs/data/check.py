"""Every fault in a data set, found before hours are spent on it."""

from collections import Counter, defaultdict
from collections.abc import Callable
from functools import cache

import numpy as np

from mdjrs.data.cases import Case, Side
from mdjrs.data.manifest import Manifest
from mdjrs.errors import InputError
from mdjrs.geometry.grid import Scan, apply_affine
from mdjrs.io import nifti
from mdjrs.io.images import ImageLike, name_of, read_scan
from mdjrs.io.landmarks import read_landmarks
from mdjrs.io.slices import as_stored, lift_grid

Show = Callable[[Side, Scan], None]


def find_faults(
    manifest: Manifest, show: Show | None = None, show_labels: Show | None = None
) -> list[str]:
    """Read every file once. `show` is handed each image that can be read, and `show_labels`
    then its label map."""
    faults = manifest.faults + _leaks(manifest.cases)
    dims: dict[Side, int] = {}

    @cache
    def faults_of(side: Side) -> list[str]:
        found, image = [], None
        try:
            image = read_scan(side.image)
            dims[side] = image.grid.dims
            if show:
                show(side, image)
            require_contrast(image, str(side.image))
        except InputError as error:
            found.append(str(error))
        for path in filter(None, (side.labels, side.mask, side.landmarks)):
            try:
                if path == side.landmarks:
                    read_landmarks(path, as_stored(image).grid.dims if image else 2)
                else:
                    labels = read_placed(path, image)
                    if show_labels and path == side.labels:
                        show_labels(side, labels)
            except InputError as error:
                found.append(str(error))
        return found

    for case in manifest.cases:
        for side in dict.fromkeys((case.moving, case.fixed)):
            faults += [f"{case.place}: {fault}" for fault in faults_of(side)]
    for usual, _ in Counter(dims.values()).most_common(1):
        faults += [
            f"{case.place}: {side.image} is {dims[side]}D, and most scans are {usual}D"
            for case in manifest.cases
            for side in dict.fromkeys((case.moving, case.fixed))
            if dims.get(side, usual) != usual
        ]
    return faults


def _leaks(cases: list[Case]) -> list[str]:
    by_scan = defaultdict(list)
    for case in cases:
        for scan in {case.moving.image, case.fixed.image}:
            by_scan[scan].append(case)
    return [
        f"{case.place}: one patient is in two splits; {scan.name} is also in {first.place}"
        for scan, (first, *others) in by_scan.items()
        for case in others
        if (case.split or "train") != (first.split or "train")
    ]


def require_contrast(image: Scan, name: str) -> None:
    if image.array.min() == image.array.max():
        raise InputError(f"{name} is constant, so there is nothing to align")


def read_placed(labels: ImageLike, image: Scan | None) -> Scan:
    """Read a label map or mask, and check that it belongs to the image."""
    scan = read_scan(labels, labels=True)
    # A tool that keeps only one of the image's two NIfTI forms may have kept the other one.
    forms = nifti.forms(image.grid).values() if image else []
    if image and any(map(lift_grid(scan.grid).matches, forms)):
        scan = Scan(scan.array, image.grid)
    require_placed(scan, image, name_of(labels, "the label map"))
    return scan


def read_labels(side: Side) -> Scan:
    """A scan's labels, for a caller that does not hold the scan."""
    if side.labels is None:
        raise InputError(f"{side.image} has no labels")
    return read_placed(side.labels, read_scan(side.image))


def require_placed(labels: Scan, image: Scan | None, name: str) -> None:
    """Labels may have a grid of their own, if they mark the same place as their image."""
    if not labels.array.any():
        raise InputError(f"{name} is empty: every voxel is 0")
    if image is None or labels.grid.matches(image.grid):
        return
    if labels.grid.dims != image.grid.dims:
        raise InputError(f"{name} is {labels.grid.dims}D, and its image is {image.grid.dims}D")
    if (
        labels.grid.shape == image.grid.shape
        and np.array_equal(labels.grid.affine[:-1, -1], np.zeros(labels.grid.dims))
        and np.allclose(labels.grid.spacing_mm, 1)
    ):
        raise InputError(
            f"{name} is misplaced: it has lost its position; copy its image's header to it"
        )
    marked = np.column_stack(np.unravel_index(np.flatnonzero(labels.array)[::7], labels.grid.shape))
    voxels = apply_affine(image.grid.inverse @ labels.grid.affine, marked)
    inside = ((voxels > -1) & (voxels < image.grid.shape)).all(1).mean()
    if inside < 0.9:
        raise InputError(
            f"{name} is misplaced: {1 - inside:.0%} of what it marks lies outside its image"
        )
