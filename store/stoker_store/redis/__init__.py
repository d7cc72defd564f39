"""What goes through Redis: tickets, events and request counts. Losing it loses no job."""
