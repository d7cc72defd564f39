"""What `stoker doctor` checks, and `stoker up` and `stoker worker` with it, before any large download."""
