"""Postgres, which holds all state, and Redis, which only carries messages."""
