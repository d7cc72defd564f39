"""Reads requests within the stated limits, and writes errors."""
