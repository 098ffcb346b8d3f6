"""Files that hold users' text."""

from pathlib import Path


def private(path: Path) -> Path:
    """Creates the file if need be, and lets only its owner read it. Its content stays."""
    if not path.exists():
        path.touch(mode=0o600)
    if path.is_file():  # and no pipe or terminal
        path.chmod(0o600)
    return path
