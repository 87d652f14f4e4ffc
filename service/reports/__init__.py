"""Self-contained HTML and Excel reports. They load matplotlib, so import them only in a worker."""
