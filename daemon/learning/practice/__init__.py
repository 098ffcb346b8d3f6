"""Self-questioning: the agent explores a sandbox, and sets itself tasks."""
