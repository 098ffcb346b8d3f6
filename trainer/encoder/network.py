"""A sentence encoder with two heads, as in JointBERT: for the whole input, and for each token."""

import json
from collections.abc import Sequence
from itertools import product
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize
from transformers import AutoModel

from habitd.daemon.models.encoder import POOLING, SHAPES, Tokens
from habitd.daemon.outputs.frames import Inventory
from habitd.trainer.encoder.samples import Sample

TEMPERATURE, SMOOTHING = 0.07, 0.1
TAG_WEIGHT = 0.5  # of a token's loss, against a class's
IGNORED = -100


class Network(nn.Module):
    """A choice's logit is the cosine to a learnt centre, which starts at its examples' mean."""

    def __init__(self, base: Path, inventory: Inventory) -> None:
        super().__init__()
        self.body = AutoModel.from_pretrained(base, dtype=torch.float32, use_safetensors=True)
        self.body.get_input_embeddings().requires_grad_(False)
        pooling = json.loads((base / POOLING).read_bytes()) if (base / POOLING).exists() else {}
        self._first_token = bool(pooling.get("pooling_mode_cls_token"))
        width, choices = self.body.config.hidden_size, len(inventory.choices)
        self._inventory = inventory
        self._places = [slice(0, choices), *inventory.implied.values()]
        self.shapes = nn.Embedding(SHAPES, self.body.get_input_embeddings().embedding_dim)
        nn.init.zeros_(self.shapes.weight).requires_grad_(bool(inventory.slots))
        self.centres_CD = nn.Parameter(torch.zeros(choices, width))
        self.mean_D = nn.Buffer(torch.zeros(width))
        self.implied = nn.Linear(width, max(inventory.classes - choices, 1))
        self.tags = nn.Linear(width, inventory.tags)
        self.eval()  # dropout would cost a quarter of the steps

    def forward(self, ids_BT: Tensor, shapes_BT: Tensor) -> tuple[Tensor, Tensor]:
        """Log-probabilities of the classes and of the tags. Padding has the id -1."""
        pooled_BD, hidden_BTD = self._encode(ids_BT, shapes_BT)
        cosines_BC = normalize(normalize(pooled_BD) - self.mean_D) @ normalize(self.centres_CD).T
        logits_BC = torch.cat([cosines_BC / TEMPERATURE, self.implied(pooled_BD)], dim=1).float()
        classes_BC = torch.cat([logits_BC[:, one].log_softmax(1) for one in self._places], dim=1)
        return classes_BC, self.tags(hidden_BTD).float().log_softmax(2)

    def loss(self, batch: Sequence[Sample]) -> Tensor:
        classes_BC, tags_BTK = self(*self.padded([one.tokens for one in batch]))
        targets_BH = self._tensor([one.classes for one in batch], IGNORED)
        tags_BT = self._tensor([one.tags for one in batch], IGNORED)
        loss = TAG_WEIGHT * cross_entropy(tags_BTK.mT, tags_BT, reduction="sum") / len(batch)
        for head, place in enumerate(self._places):
            smoothing = 0 if head else SMOOTHING
            loss += cross_entropy(
                classes_BC[:, place], targets_BH[:, head], label_smoothing=smoothing
            )
        return loss

    @torch.no_grad()
    def go_on_from(self, earlier: "Network") -> None:
        """Takes its body, and its heads' rows for the tags and implied values that both have."""
        self.body.load_state_dict(earlier.body.state_dict())
        self.shapes.load_state_dict(earlier.shapes.state_dict())
        for head, old, names in (
            (self.tags, earlier.tags, _tag_names),
            (self.implied, earlier.implied, _implied_names),
        ):
            rows = {name: row for row, name in enumerate(names(earlier._inventory))}
            for row, name in enumerate(names(self._inventory)):
                if name in rows:
                    head.weight[row], head.bias[row] = old.weight[rows[name]], old.bias[rows[name]]

    @torch.no_grad()
    def start_centres(self, members: Sequence[Sequence[Tokens]]) -> None:
        """From a few texts of each choice."""
        if len(members) == 1:
            self.centres_CD.fill_(1)
            return
        vectors = [normalize(self._encode(*self.padded(texts))[0]) for texts in members]
        self.mean_D.copy_(torch.cat(vectors).mean(0))
        self.centres_CD.copy_(normalize(torch.stack([v.mean(0) for v in vectors]) - self.mean_D))

    def padded(self, texts: Sequence[Tokens]) -> tuple[Tensor, Tensor]:
        return self._tensor([t.ids for t in texts], -1), self._tensor([t.shapes for t in texts], 0)

    def _tensor(self, rows: Sequence[list[int]], padding: int) -> Tensor:
        longest = max(map(len, rows))
        filled = [row + [padding] * (longest - len(row)) for row in rows]
        return torch.tensor(filled, device=self.mean_D.device)

    def _encode(self, ids_BT: Tensor, shapes_BT: Tensor) -> tuple[Tensor, Tensor]:
        real_BT = ids_BT >= 0
        inputs_BTE = self.body.get_input_embeddings()(ids_BT * real_BT) + self.shapes(shapes_BT)
        hidden_BTD = self.body(inputs_embeds=inputs_BTE, attention_mask=real_BT).last_hidden_state
        mean_BD = (hidden_BTD * real_BT[..., None]).sum(1) / real_BT.sum(1, keepdim=True)
        return hidden_BTD[:, 0] if self._first_token else mean_BD, hidden_BTD


def _tag_names(inventory: Inventory) -> list[tuple[str, str]]:
    return [("", "outside"), *product(inventory.slots, ("beginning", "inside"))]


def _implied_names(inventory: Inventory) -> list[tuple[str, str]]:
    return [
        (name, value)
        for name, slot in inventory.slots.items()
        if slot.implied is not None
        for value in ("none", "other", *map(json.dumps, slot.implied))
    ]
