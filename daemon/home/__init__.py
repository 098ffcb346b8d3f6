"""Spoken commands for Home Assistant: from a sentence to its calls, and from results to a reply."""
