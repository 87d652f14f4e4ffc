"""Stored models that every later release must load, with their recorded predictions."""
