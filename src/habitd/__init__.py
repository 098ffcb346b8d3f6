"""habitd: an always-on local agent that learns from feedback. The Python modules are internal."""
