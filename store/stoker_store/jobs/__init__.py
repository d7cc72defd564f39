"""A job's row: how it is read, ordered and changed."""
