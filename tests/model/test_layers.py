"""The CPU's own linear layer, dropout and attention against torch's."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close

from uvlp.model.layers import Linear, attention, dropout
from uvlp.profiling.memory import kept_for_backward


def with_gradients(out, *inputs):
    direction = torch.randn(out.shape, generator=torch.Generator().manual_seed(0))
    return out, *torch.autograd.grad(out, inputs, direction.to(out.dtype))


@pytest.mark.parametrize("after", [None, nn.GELU(), nn.LayerNorm(128)], ids=str)
@pytest.mark.parametrize("rows", [(7,), (2, 3, 5)], ids=str)
def test_a_linear_layer_is_torchs_and_keeps_only_its_input(after, rows):
    torch.manual_seed(0)
    layer, x = Linear(128, 256), torch.randn(*rows, 128, requires_grad=True)
    inputs = [x, *layer.parameters(), *(after.parameters() if after else ())]
    with kept_for_backward() as kept:
        ours = layer(x, after)
    theirs = F.linear(after(x) if after else x, layer.weight, layer.bias)
    assert_close(with_gradients(ours, *inputs), with_gradients(theirs, *inputs))
    assert x.nbytes <= sum(kept.values()) < 1.1 * x.nbytes


def test_a_frozen_linear_layer_still_passes_the_gradient_on():
    layer, x = Linear(128, 256).requires_grad_(False), torch.randn(3, 128, requires_grad=True)
    theirs = F.linear(x, layer.weight, layer.bias)
    assert_close(with_gradients(layer(x), x), with_gradients(theirs, x))


@pytest.mark.parametrize("rate", [0.01, 0.1, 0.75])
def test_dropout_drops_its_share_independently_and_follows_torchs_seed(rate):
    x = torch.ones(1001, 999, requires_grad=True)
    torch.manual_seed(0)
    first, second = dropout(x, rate, True), dropout(x, rate, True)
    dropped = first == 0
    assert first.unique().tolist() == pytest.approx([0, 1 / (1 - rate)])
    assert dropped.float().mean().item() == pytest.approx(rate, abs=0.002)
    for other in (second == 0, dropped.roll(1, 1)):
        assert (dropped & other).float().mean().item() == pytest.approx(rate**2, abs=0.002)
    assert torch.equal(torch.autograd.grad(first.sum(), x)[0], first)
    torch.manual_seed(0)
    assert torch.equal(dropout(x, rate, True), first)
    assert torch.equal(dropout(x, rate, False), x)


def test_attention_is_torchs_and_its_dropout_is_unbiased():
    torch.manual_seed(0)
    q, k, v = torch.randn(3, 2, 4, 9, 16, requires_grad=True).unbind()
    filled = torch.arange(9) < torch.tensor([[9], [2]])
    theirs = F.scaled_dot_product_attention(q, k, v, filled[:, None, None])
    ours = attention(q, k, v, filled)
    assert_close(with_gradients(ours, q, k, v), with_gradients(theirs, q, k, v))
    draws = torch.stack([attention(q, k, v, filled, 0.2).detach() for _ in range(1000)])
    assert draws.std(0).min() > 0.01
    assert_close(draws.mean(0), theirs, atol=0.2, rtol=0)
