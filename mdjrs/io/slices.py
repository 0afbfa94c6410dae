"""A single slice of a patient, which is 2D while it is matched and 3D in its files."""

import numpy as np

from mdjrs.geometry.grid import Grid, Plane, Scan, apply_affine, homogeneous

# A sagittal, a coronal and an axial picture's rightward and downward directions, in LPS.
VIEWS = np.array([[(0, 1, 0), (0, 0, -1)], [(1, 0, 0), (0, 0, -1)], [(1, 0, 0), (0, 1, 0)]])
# So that rounding does not give two slices at 45 degrees different views.
VIEW_PREFERENCE = np.array([1.0, 1.01, 1.02])
AXIAL = Plane(np.eye(4))


def flatten(scan: Scan) -> Scan:
    """A volume of one slice as a 2D scan. Slices of one plane get the same 2D millimetres,
    however their arrays are laid out. Any other scan is returned as it is."""
    grid = scan.grid
    if grid.dims == 2 or 1 not in grid.shape:
        return scan
    axis = grid.shape.index(1)
    steps_mm, origin_mm = np.delete(grid.affine[:3, :3], axis, 1), grid.affine[:3, 3]
    right, down, normal = _view_axes(np.cross(*steps_mm.T))
    frame = homogeneous(np.column_stack([right, down, normal]), normal * (normal @ origin_mm))
    step_mm = np.copysign(grid.spacing_mm[axis], normal @ grid.axes[:, axis])
    affine = homogeneous([right, down] @ steps_mm, [right, down] @ origin_mm)
    shape = grid.shape[:axis] + grid.shape[axis + 1 :]
    return Scan(scan.array.squeeze(axis), Grid(shape, affine, Plane(frame, axis, float(step_mm))))


def _view_axes(across: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    right, down = VIEWS[(np.abs(across) * VIEW_PREFERENCE).argmax()]
    normal = across * np.sign(across @ np.cross(right, down)) / np.linalg.norm(across)
    right = right - normal * (normal @ right)
    right /= np.linalg.norm(right)
    return right, np.cross(normal, right), normal


def is_tilted(*grids: Grid) -> bool:
    """Whether any is a slice that 2D LPS millimetres cannot place: one that is not axial."""
    return any(grid.plane and np.abs(grid.plane.frame[2, :2]).max() > 1e-3 for grid in grids)


def lift(scan: Scan) -> Scan:
    """A 2D scan as one slice of a volume. A volume is returned as it is."""
    if scan.grid.dims == 3:
        return scan
    axis = (scan.grid.plane or AXIAL).axis
    return Scan(np.expand_dims(scan.array, axis), lift_grid(scan.grid))


def lift_grid(grid: Grid) -> Grid:
    if grid.dims == 3:
        return grid
    plane = grid.plane or AXIAL
    flat = np.insert(grid.affine, 2, 0, axis=0)
    affine = plane.frame @ np.insert(flat, plane.axis, [0, 0, plane.step_mm, 0], axis=1)
    return Grid((*grid.shape[: plane.axis], 1, *grid.shape[plane.axis :]), affine)


def as_stored(scan: Scan) -> Scan:
    return lift(scan) if is_tilted(scan.grid) else scan


def stored_grid(grid: Grid, *others: Grid) -> Grid:
    """In 3D if it, or a scan that it is matched with, is a slice that is not axial."""
    return lift_grid(grid) if is_tilted(grid, *others) else grid


def stored_field(vectors_mm: np.ndarray, start: Grid, end: Grid) -> Scan:
    """A field that was found from the grid `start` to the scan on `end`, as its file holds it."""
    if not is_tilted(start, end):
        return Scan(vectors_mm, start)
    here = _pixels_mm(start)
    vectors = apply_affine(_frame(end), here + np.pad(vectors_mm, [(0, 0), (0, 0), (0, 1)]))
    return lift(Scan((vectors - apply_affine(_frame(start), here)).astype(np.float32), start))


def found_field(field: Scan, end: Grid) -> Scan:
    """The opposite of `stored_field`. Motion out of the plane of `end` is dropped."""
    flat = flatten(field) if end.dims == 2 else field
    if flat is field:
        return field
    here = _pixels_mm(flat.grid)
    there = apply_affine(_frame(flat.grid), here) + flat.array
    vectors = apply_affine(np.linalg.inv(_frame(end)), there) - here
    return Scan(vectors[..., :2].astype(np.float32), flat.grid)


def stored_matrix(matrix: np.ndarray, start: Grid, end: Grid) -> np.ndarray:
    """As `stored_field`, for a homogeneous matrix."""
    if not is_tilted(start, end):
        return matrix
    padded = np.insert(np.insert(matrix, 2, 0, axis=0), 2, [0, 0, 1, 0], axis=1)
    return _frame(end) @ padded @ np.linalg.inv(_frame(start))


def found_matrix(matrix: np.ndarray, start: Grid, end: Grid) -> np.ndarray:
    if len(matrix) == start.dims + 1:
        return matrix
    padded = np.linalg.inv(_frame(end)) @ matrix @ _frame(start)
    return np.delete(np.delete(padded, 2, 0), 2, 1)


def _frame(grid: Grid) -> np.ndarray:
    return (grid.plane or AXIAL).frame


def _pixels_mm(grid: Grid) -> np.ndarray:
    """Each pixel's (x, y, 0)."""
    points = apply_affine(grid.affine, np.moveaxis(np.indices(grid.shape), 0, -1))
    return np.pad(points, [(0, 0), (0, 0), (0, 1)])
