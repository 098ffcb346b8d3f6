"""Opens an ONNX graph to run on one CPU thread."""

from pathlib import Path

import onnxruntime


def open_session(graph: Path | bytes) -> onnxruntime.InferenceSession:
    """Takes a graph's file, or its bytes. Blocks."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # idle threads would spin on the policy's cores
    return onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
