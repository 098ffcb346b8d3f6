"""The test rules and their agents, and how habitd and its peer are scored on them."""
