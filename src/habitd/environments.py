"""What a plug-in needs to give an agent a place to practise. All of it is public."""

from habitd.daemon.agent.practice.environment import (
    WON,
    Environment,
    Observation,
    Option,
    Profile,
    Setting,
)
from habitd.daemon.agent.tools import ToolSpec
from habitd.store.events import Call

__all__ = ["WON", "Call", "Environment", "Observation", "Option", "Profile", "Setting", "ToolSpec"]
