"""What follows feedback: credit, new notes, replays, and memory maintenance."""
