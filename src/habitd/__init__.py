"""habitd: an always-on local agent that learns from feedback.

`Client`, `Result`, `Refusal` and `habitd.environments` are public. All else is internal.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from habitd.client import Client, Refusal, Result

__all__ = ["Client", "Refusal", "Result"]


def __getattr__(name: str) -> object:
    """On demand, so that the model's process does not load an HTTP client."""
    if name not in __all__:
        raise AttributeError(f"module 'habitd' has no attribute {name!r}")
    from habitd import client

    return getattr(client, name)
