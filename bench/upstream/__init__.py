"""The parts of cascade.py."""
