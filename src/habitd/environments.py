"""What a plug-in needs to give an agent a place to practise. All of it is public."""

from habitd.daemon.config.agent import Setting
from habitd.daemon.tools.environment import WON, Environment, Observation, Option, Profile
from habitd.store.records import Call, ToolSpec

__all__ = ["WON", "Call", "Environment", "Observation", "Option", "Profile", "Setting", "ToolSpec"]
