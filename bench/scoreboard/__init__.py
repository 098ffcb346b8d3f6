"""The parts of few.py: its cells, how they run and are graded, and the report."""
