"""Other defaults, for a machine with a GPU."""

from enum import StrEnum
from typing import Any


class Preset(StrEnum):
    cpu = "cpu"
    gpu_8gb = "gpu-8gb"
    gpu_24gb = "gpu-24gb"


# The served model shares the card with the trainer, so even the larger card trains in 4 bits.
_TRAIN = {"qlora": True, "rank": 32, "batch": 8, "learning_rate": 2e-4, "passes": 3}
DEFAULTS: dict[str, dict[str, dict[str, Any]]] = {
    Preset.gpu_8gb: {"model": {"base": "Qwen/Qwen3-4B-Instruct-2507"}, "train": _TRAIN},
    Preset.gpu_24gb: {"model": {"base": "Qwen/Qwen3-8B"}, "train": _TRAIN},
}


def with_preset(table: dict[str, Any]) -> dict[str, Any]:
    """A key that the config sets itself wins."""
    filled = dict(table)
    for name, defaults in DEFAULTS.get(str(table.get("preset")), {}).items():
        if isinstance(own := table.get(name, {}), dict):
            filled[name] = defaults | own
    return filled
