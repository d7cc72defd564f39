"""Repairs whatever a dead process left behind. Every API replica runs every pass, and none of them conflict."""
