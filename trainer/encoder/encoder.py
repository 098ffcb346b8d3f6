"""The embedder in torch, read from its ONNX file so that no second copy has to be downloaded."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
import torch
from numpy.typing import NDArray
from transformers import BertConfig, BertModel

from habitd.daemon.models import embedder
from habitd.store.errors import HabitError

PROBE = "Is this the same encoder, or not?"


class Encoder:
    """A BERT embedder, of whose layers only the upper two thirds learn."""

    def __init__(self, folder: Path, device: torch.device, *, bf16: bool) -> None:
        shape = folder / embedder.SHAPE
        settings = json.loads(shape.read_bytes()) if shape.exists() else {}
        if settings.get("model_type") != "bert":
            raise HabitError(f"only an embedder whose {embedder.SHAPE} says `bert` can be tuned")
        config = BertConfig(**settings | {"attn_implementation": "eager"})
        self._model = BertModel(config, add_pooling_layer=False).eval().requires_grad_(False)
        self._tokenizer, self._device, self._bf16 = embedder.tokenizer(folder), device, False
        self._names = self._load(onnx.load(folder / embedder.GRAPH).graph)
        self._model.to(device)
        theirs_D = torch.from_numpy(embedder.OnnxEmbedder(str(folder)).embed(PROBE))
        if self.embed([self.tokens(PROBE)])[0].cpu() @ theirs_D < 0.999:
            raise HabitError("the embedder's ONNX file is no plain BERT, so it cannot be tuned")
        self._bf16, layers = bf16, self._model.encoder.layer
        layers[len(layers) // 3 :].requires_grad_(True)
        self.weights = [weight for weight in self._model.parameters() if weight.requires_grad]

    def tokens(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text).ids)

    def embed(self, texts: Sequence[list[int]]) -> torch.Tensor:
        longest = max(map(len, texts))
        ids_BT = torch.tensor([ids + [-1] * (longest - len(ids)) for ids in texts])
        ids_BT = ids_BT.to(self._device)
        with torch.autocast(self._device.type, torch.bfloat16, self._bf16):
            hidden_BTD = self._model(ids_BT.clamp_min(0), ids_BT >= 0).last_hidden_state
        return torch.nn.functional.normalize((hidden_BTD.float() * (ids_BT >= 0)[..., None]).sum(1))

    def tuned(self) -> dict[str, NDArray[np.float16]]:
        """The weights that learnt, named and laid out as in the ONNX file."""
        return {
            self._names[name]: np.ascontiguousarray(weight.detach().cpu().half().numpy().T)
            for name, weight in self._model.named_parameters()
            if weight.requires_grad
        }

    def _load(self, graph: onnx.GraphProto) -> dict[str, str]:
        """The exporter transposes and renames each matrix, but the bias after it keeps its name."""
        stored = {one.name: onnx.numpy_helper.to_array(one) for one in graph.initializer}
        products = {one.output[0]: one.input[1] for one in graph.node if one.op_type == "MatMul"}
        matrices = {
            bias.removesuffix("bias") + "weight": products[product]
            for node in graph.node
            if node.op_type == "Add"
            for bias, product in (node.input, node.input[::-1])
            if bias.endswith(".bias") and product in products
        }
        names = {name: matrices.get(name, name) for name, _ in self._model.named_parameters()}
        if missing := [name for name, theirs in names.items() if theirs not in stored]:
            raise HabitError(f"the embedder's ONNX file has no {missing[0]}, so it cannot be tuned")
        for name, weight in self._model.named_parameters():
            values = stored[names[name]]
            weight.copy_(torch.tensor(values.T if name in matrices else values))
        return names
