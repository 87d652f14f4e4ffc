"""Model and dataset persistence: file format, storage backends, names, cache and backup."""
