"""An owner's rules: reading them from comments, testing conditions, and applying effects."""
