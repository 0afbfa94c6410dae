import pytest
import torch

from mdjrs.networks.correlation import Correlation
from mdjrs.networks.layers import conv
from mdjrs.networks.registrar import Registrar


def test_the_coarse_network_has_about_half_the_parameters():
    coarse, fine = (sum(p.numel() for p in level.parameters()) for level in Registrar().children())
    assert coarse / fine == pytest.approx(0.5, abs=0.05)


def test_the_correlation_layers_own_gradient_is_right():
    moving, fixed = (
        torch.rand(1, 1, 6, 6, dtype=torch.float64, requires_grad=True) for _ in range(2)
    )
    assert torch.autograd.gradcheck(lambda a, b: Correlation(2, 1)(a, b, (3, 3)), (moving, fixed))


@pytest.mark.parametrize(
    ("shape", "stride"), [((2, 9, 12), 1), ((4, 1, 12), 2), ((9, 1), 2), ((3, 9, 12), 1)]
)
def test_thin_inputs_get_the_right_weight_gradient_in_bfloat16(shape, stride):
    torch.manual_seed(0)
    layer, inputs = conv(len(shape), 32, 32, stride=stride), torch.randn(2, 32, *shape)
    gradients = []
    for reduced in (False, True):
        with torch.autocast("cpu", torch.bfloat16, enabled=reduced):
            loss = layer(inputs).float().square().sum()
        gradients += torch.autograd.grad(loss, layer.weight)
    assert (gradients[1] - gradients[0]).norm() < 0.02 * gradients[0].norm()


@pytest.mark.parametrize("shape", [(16, 16), (8, 16, 16)])
def test_a_registrar_takes_several_channels_and_passes_gradients_to_each(shape):
    moving, fixed = (torch.rand(1, 2, *shape, requires_grad=True) for _ in range(2))
    field = Registrar(dims=len(shape), width=4, channels=2)(moving, fixed)
    assert field.shape == (1, len(shape), *shape)
    assert torch.autograd.grad(field.sum(), moving)[0].flatten(2).any(2).all()
