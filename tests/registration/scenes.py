"""Generated pairs whose true transform is known."""

import numpy as np
import torch
from scipy.spatial.transform import Rotation

from mdjrs.data.source import sources
from mdjrs.data.synthetic.phantom import smooth_noise
from mdjrs.geometry.grid import Grid, Scan, apply_affine, homogeneous
from mdjrs.geometry.transform import Flow, Transform, resample
from mdjrs.registration.pair import Pair
from mdjrs.registration.request import Options, Request
from mdjrs.registration.result import register_scans

SHAPES = [(96, 96), (36, 40, 44)]


def texture(shape, seed=0):
    """Blobs inside an ellipsoid, in air. Its voxels are 1 mm."""
    blobs = smooth_noise(np.random.default_rng(seed), 1, 12, shape)[0, 0].numpy()
    offsets = (np.indices(shape).T / np.array(shape) - 0.5).T
    body = np.square(offsets).sum(0) < 0.42**2
    return Scan(body * (2 + np.tanh(2 * blobs)).astype(np.float32), Grid.regular(shape))


def recoloured(scan):
    """The same anatomy, with the contrast inside the body reversed."""
    return Scan(np.where(scan.array > 0.5, 4 - scan.array, scan.array), scan.grid)


def motion(grid, degrees=0, axis="z", shift_mm=0.0, stretch=1.0):
    """A matrix that stretches and turns about the grid's centre, and then shifts."""
    turn = Rotation.from_euler(axis, degrees, degrees=True).as_matrix()[: grid.dims, : grid.dims]
    linear = turn * stretch
    return homogeneous(linear, grid.centre_mm - linear @ grid.centre_mm + shift_mm)


def moved_by(scan, matrix):
    """The same voxels under another header."""
    return Scan(scan.array, Grid(scan.grid.shape, matrix @ scan.grid.affine))


def bent(scan, mean_mm, nodes=3, seed=1):
    """A fixed scan made from this one, and the true transform."""
    field = smooth_noise(np.random.default_rng(seed), scan.grid.dims, nodes, scan.grid.shape)
    field *= mean_mm / field.norm(dim=1)[0, scan.array > 0].mean()
    truth = Transform(np.eye(scan.grid.dims + 1), Flow(field, scan.grid))
    return resample(scan, scan.grid, truth), truth


def error_mm(found, truth, fixed, where=None):
    """The mean distance between two transforms, over the fixed scan's bright voxels."""
    where = fixed.array > fixed.array.mean() if where is None else where
    points = torch.from_numpy(apply_affine(fixed.grid.affine, np.argwhere(where)).T[None]).float()
    found, truth = (Transform(t) if isinstance(t, np.ndarray) else t for t in (found, truth))
    return float((found(points) - truth(points)).norm(dim=1).mean())


def pair_of(moving, fixed, **settings):
    return Pair(*sources(moving, fixed), Transform.identity(fixed.grid.dims), **settings)


def registered(moving, fixed, options=None, **more):
    (result,) = register_scans([Request(moving, fixed, **more)], options=Options(**options or {}))
    if isinstance(result, Exception):
        raise result
    return result
