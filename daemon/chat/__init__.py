"""OpenAI's chat completions, as tasks and feedback."""
