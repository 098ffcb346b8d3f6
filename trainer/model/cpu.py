"""Attention and linear layers that are faster on a CPU than torch's own."""

import platform
from functools import partial
from typing import Any

import torch
from transformers import AttentionInterface

ATTENTION = "habitd"
PLAIN_UP_TO = 1024  # tokens; the plain form keeps T x T weights per head for the backward pass


def attend(
    module: torch.nn.Module,
    query_BHTD: torch.Tensor,
    key_BGTD: torch.Tensor,
    value_BGTD: torch.Tensor,
    mask_11TT: torch.Tensor | None,
    scaling: float,
    **_: Any,
) -> tuple[torch.Tensor, None]:
    """On a CPU, two plain matrix products beat torch's fused attention."""
    sharing = query_BHTD.shape[1] // key_BGTD.shape[1]
    key_BHTD, value_BHTD = (x.repeat_interleave(sharing, dim=1) for x in (key_BGTD, value_BGTD))
    if mask_11TT is not None and query_BHTD.is_cpu and query_BHTD.shape[2] <= PLAIN_UP_TO:
        scores_BHTT = (query_BHTD * scaling) @ key_BHTD.mT + mask_11TT
        mixed_BHTD = scores_BHTT.softmax(dim=-1) @ value_BHTD
    else:
        mixed_BHTD = torch.nn.functional.scaled_dot_product_attention(
            query_BHTD, key_BHTD, value_BHTD, mask_11TT, is_causal=mask_11TT is None, scale=scaling
        )
    return mixed_BHTD.transpose(1, 2).contiguous(), None


AttentionInterface.register(ATTENTION, attend)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, weight_OI: torch.Tensor, input_BTI: torch.Tensor) -> Any:
        context.weight_OI = weight_OI
        return _linear(input_BTI, weight_OI)

    @staticmethod
    def backward(context: Any, gradient_BTO: torch.Tensor) -> Any:
        return None, _linear(gradient_BTO, context.weight_OI.T)


def use_onednn(model: torch.nn.Module) -> None:
    """Runs the frozen layers through oneDNN, which in float32 beats torch's default, MKL."""
    if platform.machine() == "x86_64" and hasattr(torch.ops.mkldnn, "_linear_pointwise"):
        for layer in model.modules():
            frozen = type(layer) is torch.nn.Linear and not layer.weight.requires_grad
            if frozen and layer.bias is None:
                layer.forward = partial(_Product.apply, layer.weight)


def _linear(input_BTI: torch.Tensor, weight_OI: torch.Tensor) -> Any:
    product = torch.ops.mkldnn._linear_pointwise
    return product(input_BTI.contiguous(), weight_OI, None, "none", [], "")
