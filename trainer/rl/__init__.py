"""GRPO, alone or in stages with knowledge."""
