"""The training process, which runs one job, writes an adapter, and exits."""

import logging
import os
import sys

# Through `kernels`, transformers and bitsandbytes would download code from the hub and run it.
os.environ.setdefault("USE_HUB_KERNELS", "0")
sys.modules.setdefault("kernels", None)  # type: ignore[arg-type]
logging.getLogger("bitsandbytes").setLevel(logging.ERROR)
