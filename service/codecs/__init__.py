"""Decode request bodies to tables and images, and encode results."""
