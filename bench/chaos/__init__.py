"""Jobs, subscribers and cancels, while processes are killed and frozen, links cut and slowed, and Redis filled."""
