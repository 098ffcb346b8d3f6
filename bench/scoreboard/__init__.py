"""The peers of peers.py. Each `*_side` script runs in the peers' own environment."""
