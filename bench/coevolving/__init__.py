"""The parts of coevolution.py."""
