"""Where the trainer's tests run: on a CUDA card if there is one."""

import torch

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
