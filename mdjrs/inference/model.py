"""A trained model: one safetensors file that describes itself."""

from __future__ import annotations

import json
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from mdjrs.alignment.source import Source
from mdjrs.config import Config
from mdjrs.data.prepare import network_grid, network_source
from mdjrs.errors import InputError
from mdjrs.geometry import fields
from mdjrs.geometry.grid import Grid, Scan
from mdjrs.geometry.transform import Flow, Transform, points_mm, resample
from mdjrs.io.files import atomic
from mdjrs.io.images import ImageLike, read_scan
from mdjrs.methods import METHODS, Method
from mdjrs.methods.base import X, Y
from mdjrs.networks.layers import slicewise

MODEL_FILE = "model.safetensors"
FORMAT_VERSION = 1


@dataclass(frozen=True, eq=False)
class Model:
    """`units` has each domain's typical (offset, scale) from network values to real ones."""

    method: Method
    units: list[tuple[float, float]]

    @property
    def config(self) -> Config:
        return self.method.config

    @property
    def device(self) -> torch.device:
        return next(self.method.parameters()).device

    def describe(self) -> dict:
        return {"format_version": FORMAT_VERSION, "units": self.units, "config": self.config.model_dump(mode="json")}

    def save(self, path: Path) -> None:
        weights = {name: tensor.cpu().contiguous() for name, tensor in self.method.state_dict().items()}
        with atomic(path, durable=True) as scratch:
            scratch.write_bytes(save(weights, {"mdjrs": json.dumps(self.describe())}))

    def _grid(self, source: Source) -> Grid:
        data, dims = self.config.data, source.grid.dims
        assert data.spacing_mm
        if dims != len(data.spacing_mm):
            raise InputError(f"the model was trained on {len(data.spacing_mm)}D scans, and this one is {dims}D")
        return network_grid(source, data)

    @torch.no_grad()
    def flow(self, moving: Source, fixed: Source, start: Transform, reverse: bool = False) -> Flow:
        """R(G(x), y), between the fixed scan and the moving scan as `start` places it."""
        grid, data = self._grid(fixed), self.config.data
        a, b = network_source(moving, data).view(grid, start), network_source(fixed, data).view(grid)
        pair = torch.cat([a.image[:, :1], b.image[:, :1]], 1).to(self.device)

        def predict(both: Tensor) -> Tensor:
            return (self.method.reverse_field if reverse else self.method.field)(*both.chunk(2, 1))

        if grid.dims == self.config.registrar.dims:
            return Flow(predict(pair).to(a.image.device), grid)
        in_plane = slicewise(predict, pair).to(a.image.device)
        return Flow(torch.cat([torch.zeros_like(in_plane[:, :1]), in_plane], 1), grid)

    @torch.no_grad()
    def _paint(self, source: Source, domain: int) -> tuple[Tensor, Grid]:
        """The synthetic scan, in network values, on the source's own slices."""
        if not self.method.synthesises:
            raise InputError(f"a '{self.config.method}' model has no generators to synthesise with")
        grid = self._grid(source)
        spacing_mm = [*source.grid.spacing_along(grid.axes)[:-2], *grid.spacing_mm[-2:]]
        grid = Grid.covering(source.grid.corners_mm, grid.axes, spacing_mm)
        image = network_source(source, self.config.data).view(grid).image[:, :1].to(self.device)
        parts = [self.method.translate(part, domain) for part in image.split(32 if grid.dims == 3 else 1, 2 if grid.dims == 3 else 0)]
        return torch.cat(parts, 2).to(source.image.device), grid

    def with_likeness(self, source: Source, domain: int) -> Source:
        """The source with its likeness in the other domain as a second channel."""
        painted, grid = self._paint(source, domain)
        voxels = fields.map_points(grid.inverse, points_mm(source.grid, painted.device))
        return replace(source, image=torch.cat([source.image[:, :1], fields.sample(painted, voxels)], 1))

    def synthesize(self, image: ImageLike, reverse: bool = False) -> Scan:
        """Repaint a scan of the moving domain, in the other's real units and on its own grid."""
        scan = read_scan(image)
        painted, grid = self._paint(Source.of(scan), Y if reverse else X)
        offset, scale = self.units[X if reverse else Y]
        return resample(Scan(painted[0, 0].numpy() * np.float32(scale) + np.float32(offset), grid), scan.grid)


def load_model(path: str | Path, device: torch.device | str | None = None) -> Model:
    """Load a run folder's best model, or that file. No code in it is run."""
    file = Path(path) / MODEL_FILE if Path(path).is_dir() else Path(path)
    if not file.is_file():
        raise InputError(f"there is no model at {file}")
    try:
        with safe_open(file, "pt") as stored:
            about = json.loads((stored.metadata() or {})["mdjrs"])
            weights = {name: stored.get_tensor(name) for name in stored.keys()}  # noqa: SIM118
        if about["format_version"] != FORMAT_VERSION:
            raise InputError(f"{file} has format version {about['format_version']}; upgrade mdjrs to open it")
        config = Config.model_validate(about["config"])
        method = METHODS[config.method](config)
        method.load_state_dict(weights)
    except InputError:
        raise
    except (SafetensorError, KeyError, ValueError, RuntimeError) as error:
        raise InputError(f"{file} is damaged or is not an mdjrs model: {error}") from None
    if not all(tensor.isfinite().all() for tensor in weights.values()):
        raise InputError(f"{file} is damaged: some of its weights are not finite")
    device = device or ("cuda" if torch.cuda.is_available() else "cpu")
    return Model(method.to(device).eval(), [tuple(pair) for pair in about["units"]])
