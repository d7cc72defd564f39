"""Starts Python programs as forks of a process that has made their imports, which are most of a start."""
