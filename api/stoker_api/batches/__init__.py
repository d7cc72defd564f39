"""Runs batches: each line of a file becomes a job, and the results become two files."""
