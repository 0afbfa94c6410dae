"""Starting from a transform that the user gives. The result includes it."""

from dataclasses import replace

import numpy as np

from mdjrs.errors import InputError
from mdjrs.geometry.grid import homogeneous
from mdjrs.geometry.transform import Flow, Transform, points_mm
from mdjrs.registration.pair import Pair
from mdjrs.registration.request import Options

FIT_NODES = 16  # Along each axis of the box, where a field is summed up as a matrix.


def started(pair: Pair, initial: Transform, options: Options) -> Pair:
    """A field is applied to the moving scan, so that its detail is kept and costs nothing."""
    dims = len(initial.matrix) - 1
    if dims != pair.dims:
        raise InputError(f"the initial transform is {dims}D, and the scans are {pair.dims}D")
    if not abs(np.linalg.det(initial.matrix)) > 0:
        raise InputError("the initial transform is singular: it flattens the scan")
    if initial.flow and options.transform != "deformable":
        raise InputError(f"a field cannot be the start of a {options.transform} transform")
    view = pair.moving.view(pair.fixed.grid, initial)
    if not (view.body * view.valid * pair.fixed.body).any():
        raise InputError(
            "under the initial transform the two bodies do not overlap. It must take fixed "
            "points to moving ones; is it the inverse?"
        )
    if initial.flow is None:
        return replace(pair.placed(initial.matrix), initial=initial.matrix)
    layers = {name: layer for name, layer in vars(view).items() if name != "valid"}
    moved = replace(pair.moving, grid=pair.fixed.grid, mask=None, **layers).masked(view.valid)
    return replace(pair, moving=moved, initial=pair.start)


def included(initial: Transform, pair: Pair) -> tuple[Transform, np.ndarray]:
    """The pair's transform followed by an initial field, and the matrix nearest to the two."""
    grid, device = pair.fixed.grid, pair.fixed.image.device
    start = points_mm(grid, device)
    flow = Flow.from_mm(initial(pair.transform(start)) - start, grid)
    nodes = points_mm(pair.box().resized((FIT_NODES,) * pair.dims), device)
    before, after = (p[0].flatten(1).T.cpu().double().numpy() for p in (nodes, flow(nodes)))
    solution, *_ = np.linalg.lstsq(np.pad(before, [(0, 0), (0, 1)], constant_values=1), after)
    matrix = homogeneous(solution[:-1].T, solution[-1])
    # With the matrix taken out, the flow is small, as the inverse and the unfolding expect.
    rest = Transform(np.linalg.inv(matrix), flow)
    return Transform(matrix, Flow.from_mm(rest(start) - start, grid)), matrix
