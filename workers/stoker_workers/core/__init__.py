"""A job's life in a worker. Nothing here knows any kind of job."""
