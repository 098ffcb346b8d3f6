"""What follows feedback: credit, new notes, and the upkeep of memory."""
