"""Acting in a sandbox: what the daemon and the trainer both need for practice."""
