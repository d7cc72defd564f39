"""Runs `speech` jobs."""
