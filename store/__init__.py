"""What habitd keeps: the event log, the views and vectors derived from it, and adapter files."""
