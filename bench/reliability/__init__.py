"""The parts of faults.py and soak.py."""
