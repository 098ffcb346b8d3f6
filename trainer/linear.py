"""The frozen layers' products on a CPU in float32, where oneDNN beats torch's default, MKL."""

import platform
from functools import partial
from typing import Any

import torch


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, weight_OI: torch.Tensor, input_BTI: torch.Tensor) -> Any:
        context.weight_OI = weight_OI
        return _linear(input_BTI, weight_OI)

    @staticmethod
    def backward(context: Any, gradient_BTO: torch.Tensor) -> Any:
        return None, _linear(gradient_BTO, context.weight_OI.T)


def use_onednn(model: torch.nn.Module) -> None:
    if platform.machine() == "x86_64" and hasattr(torch.ops.mkldnn, "_linear_pointwise"):
        for layer in model.modules():
            frozen = type(layer) is torch.nn.Linear and not layer.weight.requires_grad
            if frozen and layer.bias is None:
                layer.forward = partial(_Product.apply, layer.weight)


def _linear(input_BTI: torch.Tensor, weight_OI: torch.Tensor) -> Any:
    product = torch.ops.mkldnn._linear_pointwise
    return product(input_BTI.contiguous(), weight_OI, None, "none", [], "")
