"""`python -m habitd.trainer.convert_encoder SOURCE TARGET`: a sentence encoder, as ONNX.

Reads only safetensors, and runs none of the model's own code. Exits with the cause of a failure.
"""

from pathlib import Path

import torch
from transformers import AutoConfig, AutoModel, AutoModelForTextEncoding, AutoTokenizer

from habitd.daemon.models.encoder_files import GRAPH, TOKENIZER
from habitd.trainer.encoder.onnx_export import as_command, export


class TokenVectors(torch.nn.Module):
    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, ids_1T: torch.Tensor, mask_1T: torch.Tensor) -> torch.Tensor:
        vectors_1TD: torch.Tensor = self.model(input_ids=ids_1T, attention_mask=mask_1T)[0]
        return vectors_1TD


def convert(source: Path, target: Path) -> None:
    """Writes the graph and the tokenizer into the folder `target`."""
    config = AutoConfig.from_pretrained(source, trust_remote_code=False)
    config.use_cache = False
    kind = AutoModelForTextEncoding if "t5" in config.model_type else AutoModel
    model = kind.from_pretrained(
        source,
        config=config,
        use_safetensors=True,
        trust_remote_code=False,
        dtype=torch.float32,
        attn_implementation="eager",
    )
    tokenizer = AutoTokenizer.from_pretrained(source, trust_remote_code=False)
    ids_1T = torch.tensor([tokenizer("A sentence to trace the model with.")["input_ids"]])
    inputs = {"input_ids": ids_1T, "attention_mask": torch.ones_like(ids_1T)}
    (target / GRAPH).parent.mkdir(parents=True, exist_ok=True)
    export(TokenVectors(model), inputs, {"last_hidden_state": True}, target / GRAPH)
    tokenizer.backend_tokenizer.save(str(target / TOKENIZER))


if __name__ == "__main__":
    as_command(convert)
