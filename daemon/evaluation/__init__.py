"""Measuring deployments: held-out tests, the gate, calibration, and live accuracy."""
