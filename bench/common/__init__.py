"""What all benchmarks share."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[2]))  # for the tests' broker and scripted daemon
