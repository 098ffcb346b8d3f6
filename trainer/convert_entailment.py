"""`python -m habitd.trainer.convert_entailment SOURCE TARGET`: an NLI model, as ONNX.

Reads only safetensors, and runs none of the model's own code. Exits with the cause of a failure.
"""

import logging
from pathlib import Path

import torch
from onnxruntime.quantization import quantize_dynamic
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from habitd.daemon.models.encoder_files import GRAPH, TOKENIZER
from habitd.trainer.encoder.onnx_export import as_command, export


class Entailed(torch.nn.Module):
    def __init__(self, model: torch.nn.Module, label: int) -> None:
        super().__init__()
        self.model, self.label = model, label

    def forward(self, ids_1T: torch.Tensor, types_1T: torch.Tensor) -> torch.Tensor:
        logits_1C: torch.Tensor = self.model(input_ids=ids_1T, token_type_ids=types_1T)[0]
        return logits_1C.softmax(-1)[:, self.label]


def convert(source: Path, target: Path) -> None:
    """Writes the graph, which gives the probability of entailment, and the tokenizer."""
    model = AutoModelForSequenceClassification.from_pretrained(
        source,
        use_safetensors=True,
        trust_remote_code=False,
        dtype=torch.float32,
        attn_implementation="eager",
    )
    labels = {name.casefold(): place for place, name in model.config.id2label.items()}
    if "entailment" not in labels:
        raise ValueError("none of its labels is `entailment`")
    tokenizer = AutoTokenizer.from_pretrained(source, trust_remote_code=False)
    ids_1T = torch.tensor([tokenizer("A text to trace with.", "It is short.")["input_ids"]])
    (graph := target / GRAPH).parent.mkdir(parents=True, exist_ok=True)
    inputs = {"ids": ids_1T, "types": torch.zeros_like(ids_1T)}
    export(Entailed(model, labels["entailment"]), inputs, {"entailed": False}, graph)
    del model
    logging.disable(logging.WARNING)  # the quantizer advises on each call
    # The vocabulary is most of the file. DeBERTa's other weights do not survive 8 bits.
    quantize_dynamic(graph, graph, op_types_to_quantize=["Gather"])
    tokenizer.backend_tokenizer.save(str(target / TOKENIZER))


if __name__ == "__main__":
    as_command(convert)
