"""Worker processes, job queues and job records."""
