"""Repairs whatever a dead process left behind. One API replica at a time runs the passes, and each can run twice."""
