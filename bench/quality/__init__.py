"""The parts of abilities.py, coevolution.py and practice.py."""
