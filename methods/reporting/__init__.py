"""Data types for the tables and plots that a method declares and the service renders."""
