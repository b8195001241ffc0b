"""PyTorch's products with weights of 4 and 8 bits."""

import pytest
import torch
from torch import nn
from torch_backend.eager import compiled

from dnnl_runtime.torch import recording
from dnnl_runtime.torch.aten import packed_products

DEPTH, GROUP = 128, 32


class Quantized(nn.Module):
    """Its numbers are small and whole, so that every sum is exact in f32."""

    def __init__(self, bits, columns, dtype):
        super().__init__()
        self.bits = bits
        if bits == 4:
            self.fields = torch.randint(0, 16, (columns, DEPTH), dtype=torch.int32)
            weights, dims = torch._convert_weight_to_int4pack_for_cpu(self.fields, 1), (DEPTH // GROUP, columns, 2)
        else:
            weights, dims = torch.randint(-128, 128, (columns, DEPTH), dtype=torch.int8), (columns,)
        self.weights = nn.Parameter(weights, requires_grad=False)
        self.scales = nn.Parameter(torch.randint(-3, 4, dims).to(dtype))

    def forward(self, x):
        if self.bits == 4:
            return torch._weight_int4pack_mm_for_cpu(x, self.weights, GROUP, self.scales)
        return torch._weight_int8pack_mm(x, self.weights, self.scales)


def rows(count, dtype=torch.float32):
    return torch.randint(-3, 4, (count, DEPTH)).to(dtype)


@pytest.mark.parametrize(
    ("bits", "columns", "dtype", "frozen"),
    [
        (4, 80, torch.bfloat16, True),
        (4, 64, torch.float32, False),
        (4, 16, torch.float16, True),
        (8, 37, torch.bfloat16, False),
        (8, 37, torch.float32, True),
    ],
)
def test_the_weights_stay_narrow_for_any_number_of_rows(bits, columns, dtype, frozen):
    layer = Quantized(bits, columns, dtype)
    fast = compiled(layer, frozen=frozen, fallback=False)
    for count in (1, 3, 70):
        with recording() as report:
            assert torch.equal(fast(x := rows(count, dtype)), layer(x))
        assert bits in {step.pd.desc("weights").dtype.bits for step in report.steps if "MatMul" in step.work}


def test_live_4_bit_weights_are_left_to_pytorch():
    layer, x = Quantized(4, 32, torch.float32), rows(1)
    with recording() as report:
        assert torch.equal(compiled(layer)(x), layer(x))
    assert ["frozen" in each.reason for each in report.fallbacks] == [True]


@pytest.mark.parametrize(("width", "pairs_halves"), [(64, True), (32, True), (32, False), (16, False)])
def test_the_layouts_of_other_processors(width, pairs_halves, monkeypatch):
    layer, x = Quantized(4, 112, torch.float32), rows(2)
    expected, parts = layer(x), []
    for panel in layer.fields.split(width):
        is_split = pairs_halves and len(panel) == width
        low, high = panel.chunk(2) if is_split else (panel[::2], panel[1::2])
        parts.append((low + 16 * high).t().flatten())
    layer.weights.copy_(torch.cat(parts).view(layer.weights.shape))
    monkeypatch.setattr(
        packed_products, "_panels_of_this_processor", lambda: packed_products._Panels(width, pairs_halves)
    )
    assert torch.equal(compiled(layer, frozen=True, fallback=False)(x), expected)


def test_a_size_that_pytorch_refuses_raises_its_error():
    def product(x, weights, scales):
        return torch._weight_int4pack_mm_for_cpu(x, weights, 16, scales)

    with pytest.raises(RuntimeError, match="qGroupSize"):
        compiled(product, frozen=True)(rows(1), torch.zeros(16, 64, dtype=torch.uint8), torch.zeros(8, 16, 2))
