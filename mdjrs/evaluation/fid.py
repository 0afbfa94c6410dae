"""The Fréchet distance between sets of slices, in InceptionV3's features."""

from pathlib import Path

import torch
import torch.nn.functional as F
from huggingface_hub import hf_hub_download
from pytorch_fid.inception import InceptionV3
from safetensors.torch import load_file
from torch import Tensor, nn
from torchvision.models import inception_v3

from mdjrs.config.schema import WEIGHT_FILES
from mdjrs.errors import InputError

REVISIONS = {"timm/inception_v3.tv_in1k": "393d84cc85c467d8fbc0dc81a65c04e87a32572c"}
HOW_TO_GET_WEIGHTS = (
    "On a machine with a network, run `hf download timm/inception_v3.tv_in1k model.safetensors`, "
    "copy the file here and pass --set gate.weights=FILE. "
    "Or train without the gate: --set gate.mode=off"
)


def frechet_distance(a: Tensor, b: Tensor) -> float:
    """Between the Gaussians fitted to two (samples, features) sets.

    tr √(Σa Σb) is the nuclear norm of the centred sets' cross product, so a small SVD stands
    in for pytorch-fid's matrix root in 2,048 dimensions.
    """
    a, b = a.double(), b.double()
    gap = (a.mean(0) - b.mean(0)).square().sum()
    a, b = ((x - x.mean(0)) / (len(x) - 1) ** 0.5 for x in (a, b))
    return float(
        gap + a.square().sum() + b.square().sum() - 2 * torch.linalg.svdvals(a @ b.T).sum()
    )


class InceptionFeatures(nn.Module):
    """The 2,048 pooled features of slices shaped (count, 1, rows, columns), white at 1."""

    def __init__(self, weights: str, image_px: int = 299) -> None:
        super().__init__()
        self.image_px = image_px
        try:
            self.network = _load(weights).eval().requires_grad_(False)
        except Exception as error:  # The hub, urllib and two file formats fail in many ways.
            cause = (str(error).splitlines() or [type(error).__name__])[0]
            raise InputError(
                f"cannot load the InceptionV3 weights '{weights}' ({cause}). {HOW_TO_GET_WEIGHTS}"
            ) from None

    @torch.no_grad()
    def forward(self, slices: Tensor) -> Tensor:
        features = []
        for some in slices.split(16):
            grey = F.interpolate(some.clamp(0, 1), (self.image_px,) * 2, mode="bilinear")
            colour = (2 * grey - 1).expand(-1, 3, -1, -1)
            output = self.network(colour.contiguous(memory_format=torch.channels_last))
            features.append((output[0] if isinstance(output, list) else output).flatten(1).float())
        return torch.cat(features)


def _load(weights: str) -> nn.Module:
    if weights == "pytorch-fid":
        return InceptionV3(resize_input=False, normalize_input=False)
    file = Path(weights).expanduser()
    if not file.is_file():
        if file.suffix in WEIGHT_FILES:
            raise FileNotFoundError("there is no such file")
        # A revision that is pinned and cached needs no network.
        file = Path(hf_hub_download(weights, "model.safetensors", revision=REVISIONS.get(weights)))
    state = (
        load_file(file)
        if file.suffix == ".safetensors"
        else torch.load(file, "cpu", weights_only=True)
    )
    with torch.device("meta"):
        network = inception_v3(aux_logits=False, init_weights=False)
    network.fc = nn.Identity()
    kept = {key: value for key, value in state.items() if not key.startswith(("fc.", "AuxLogits."))}
    network.load_state_dict(kept, assign=True)
    return network
