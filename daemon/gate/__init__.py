"""Paired tests on held-out tasks, which adapters and knowledge must pass."""
