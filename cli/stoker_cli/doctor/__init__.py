"""`stoker doctor`: every check, whether or not it would stop the service."""
