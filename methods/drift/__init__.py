"""Detects distribution drift between new rows and a model's training rows."""
