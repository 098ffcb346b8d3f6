"""The parts of bench/abilities.py."""
