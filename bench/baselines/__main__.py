"""Runs one peer: `python -m baselines PEER STREAM EXAMPLES TEST_ROWS MINUTES`. Prints JSON."""

import importlib
import sys
from pathlib import Path

import torch

from baselines.workload import Workload
from common.harness import find_streams

peer, folder, examples, test_rows, minutes = sys.argv[1:]
stream = find_streams(Path(folder))[0]
workload = Workload(stream, int(examples), int(test_rows), 60 * float(minutes))
torch.set_num_threads(workload.settings.model.cores)
torch.manual_seed(0)
print(importlib.import_module(f"baselines.{peer}").answer(workload).model_dump_json())
