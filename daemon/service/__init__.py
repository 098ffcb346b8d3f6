"""habitd under systemd: its messages to it, its units, and setting it up."""
