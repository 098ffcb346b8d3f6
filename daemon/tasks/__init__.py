"""Live requests: intake, each agent's worker, and the owner's view of memory."""
