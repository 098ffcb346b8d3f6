"""Background work: the scheduler and its jobs, and reflection on feedback."""
