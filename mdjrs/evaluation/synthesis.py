"""How true a model's synthetic images are, in look and in anatomy."""

from dataclasses import replace

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from mdjrs.data.domains import Domain
from mdjrs.data.prepare import LEAST_SHOWN, network_grid
from mdjrs.data.source import Source
from mdjrs.evaluation.fid import InceptionFeatures, frechet_distance
from mdjrs.geometry.grid import Scan
from mdjrs.geometry.transform import Transform, resample
from mdjrs.losses.similarity import l1, ssim_loss
from mdjrs.methods.model import Model
from mdjrs.networks.layers import as_slices
from mdjrs.registration.drift import drift_mm

FID_SLICES = 16  # From each volume.
FINE_MM, COARSE_MM, DEPTH_MM = 1.5, 6.0, 15.0


class SynthesisJudge:
    """Compares G(x), aligned, with y. Errors are shares of y's tissue range."""

    def __init__(self, model: Model, inception: InceptionFeatures | None) -> None:
        self.model, self.inception = model, inception
        self.features: list[Tensor] = []

    @torch.no_grad()
    def judge(
        self, moving: Source, fixed: Source, transform: Transform, twin: Scan
    ) -> dict[str, float]:
        """`twin` is the moving scan, repainted."""
        low, high = self.model.looks[Domain.Y].tissue_range
        image = torch.from_numpy(resample(twin, moving.grid).array)[None, None].to(moving.image)
        synthetic = replace(
            moving, image=(image - low) / (high - low), offset=low, scale=high - low
        )
        grid = network_grid(fixed, self.model.plan.data)
        fake, real = synthetic.view(grid, transform), fixed.view(grid)
        shown = fake.valid * real.valid * real.body
        if self.inception:
            area = as_slices(shown).sum((1, 2, 3))
            kept = (area >= LEAST_SHOWN * area.max()).nonzero().flatten()
            kept = kept[:: max(1, len(kept) // FID_SLICES)]
            both = [self.inception(as_slices(view.image)[kept]) for view in (fake, real)]
            self.features.append(torch.stack(both).cpu())
        scores = {
            "synthesis_mae": float(l1(fake.image, real.image, shown)),
            "synthesis_ssim": 1 - float(ssim_loss(fake.image, real.image, shown)),
            "synthesis_drift_mm": drift_mm(synthetic, moving),
        }
        if (wanted := fine_detail(fixed)) and (found := fine_detail(synthetic)):
            scores["synthesis_detail"] = found / wanted
        return scores

    def fid(self) -> dict[str, float]:
        """Over all the cases judged, if they make a set."""
        if (count := sum(features.shape[1] for features in self.features)) < 2:
            return {}
        fid = frechet_distance(*torch.cat(self.features, 1))
        return {"synthesis_fid": fid, "synthesis_fid_slices": count}


def fine_detail(source: Source) -> float:
    """The mean difference of two in-plane blurs, well inside the body, over the body's mean.

    It is 0 for a body too small to have such an inside.
    """
    image, body = source.image[0, 0].cpu().numpy(), source.body[0, 0].cpu().numpy() > 0
    in_plane = np.abs(source.grid.upright_axes()[:, -2:].T @ source.grid.axes).argmax(1)
    per_mm = np.isin(range(image.ndim), in_plane) / source.grid.spacing_mm
    fine, coarse = (ndimage.gaussian_filter(image, mm * per_mm) for mm in (FINE_MM, COARSE_MM))
    inner = ndimage.minimum_filter(body, 2 * np.round(DEPTH_MM * per_mm).astype(int) + 1)
    mean = image[body].mean()
    return float(np.abs(fine - coarse)[inner].mean() / mean) if inner.any() and mean > 0 else 0.0
