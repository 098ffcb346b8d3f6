"""The `habitd` command."""
