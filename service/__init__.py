"""The server: HTTP API, codecs, jobs, plots, settings and the command line."""
