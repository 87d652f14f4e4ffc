"""Each method's parameters and summary."""
