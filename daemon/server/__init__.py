"""The running daemon: its wiring, lifecycle and protocols."""
