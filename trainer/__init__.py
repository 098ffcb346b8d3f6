"""The slow loop's process: it runs one job, writes an adapter, and exits."""
