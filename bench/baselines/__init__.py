"""The baselines of peers.py. Each `run_*` script runs in the environment of `make peers`."""
