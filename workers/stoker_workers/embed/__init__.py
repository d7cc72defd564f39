"""Runs `embed` and `rerank` jobs."""
