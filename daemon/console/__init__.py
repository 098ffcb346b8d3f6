"""What the commands and the demo share: a client, long operations, and the terminal."""
