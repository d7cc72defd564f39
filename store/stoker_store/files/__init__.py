"""Uploads and outputs: their records, and their bytes."""
