"""Ollama's API, as a translation to and from OpenAI's."""
