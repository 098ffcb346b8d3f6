"""From a comment in English or German to rules, by the usual shapes of a sentence."""
