"""The connection to Postgres, which holds all that matters, and its tables."""
