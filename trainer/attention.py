"""Attention for a CPU, where two plain matrix products beat torch's fused kernel."""

from typing import Any

import torch
from transformers import AttentionInterface

NAME = "habitd"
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


AttentionInterface.register(NAME, attend)
