"""Takes each job's events to the clients that follow it."""
