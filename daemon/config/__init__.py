"""Settings: config.toml, and the job that the trainer reads."""
