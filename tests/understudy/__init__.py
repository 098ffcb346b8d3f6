"""The real daemon, with scripted processes in place of the model and the trainer."""

import os
import sys
from pathlib import Path


def command(config):
    return [sys.executable, "-P", "-m", "tests.understudy.daemon", str(config)]


def environment(**more):
    return os.environ | {"PYTHONPATH": str(Path(__file__).parents[2]), **more}
