"""How an agent turns a task and its memories into an answer. Shared by serving and training."""
