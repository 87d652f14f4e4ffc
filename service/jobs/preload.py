"""Imported only by the fork server, to set up the state that every worker inherits."""

import os
import signal

from service.jobs.fork_server import import_worker_modules

os.nice(5)  # Give the HTTP process priority.

# Ctrl-C and service managers signal the whole process group, but the parent handles shutdown.
signal.signal(signal.SIGINT, signal.SIG_IGN)
signal.signal(signal.SIGTERM, signal.SIG_IGN)

import_worker_modules()
