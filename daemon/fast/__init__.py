"""The fast loop: take tasks and feedback, answer, and measure."""
