"""The parts of practice.py."""
