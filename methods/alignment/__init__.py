"""Aligns a refit with the previous model, to undo label switching and sign flips of axes."""
