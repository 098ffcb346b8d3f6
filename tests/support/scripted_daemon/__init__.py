"""The real daemon, with scripted processes in place of the model and the trainer."""

import os
import sys
from pathlib import Path


def command(config):
    return [sys.executable, "-P", "-m", "tests.support.scripted_daemon.daemon", str(config)]


def environment(**more):
    return os.environ | {"PYTHONPATH": str(Path(__file__).parents[3]), **more}
