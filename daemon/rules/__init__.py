"""An owner's rules: reading them from comments, testing their conditions, applying their effects."""
