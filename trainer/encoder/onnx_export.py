"""Writes a torch module as an ONNX file."""

import sys
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path

import torch


def export(
    module: torch.nn.Module,
    inputs: Mapping[str, torch.Tensor],
    outputs: Mapping[str, bool],
    path: Path,
) -> None:
    """Traces the module on `inputs`, each of shape (1, tokens), for any number of tokens.

    `outputs` names the module's results in order, and says which have a second axis of tokens.
    """
    by_token = [*inputs, *(name for name, has_tokens in outputs.items() if has_tokens)]
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        torch.onnx.export(
            module.eval().cpu(),
            tuple(inputs.values()),
            path,
            input_names=[*inputs],
            output_names=[*outputs],
            dynamic_axes={name: {1: "tokens"} for name in by_token},
            dynamo=False,  # which would need onnxscript, and takes many times as long
        )


def as_command(convert: Callable[[Path, Path], None]) -> None:
    """Converts the folders on the command line. Exits with the cause of a failure, in one line."""
    try:
        convert(*map(Path, sys.argv[1:]))
    except Exception as error:  # transformers raises all kinds
        sys.exit(" ".join(str(error).split())[:300])
