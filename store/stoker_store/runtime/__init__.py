"""What every server process needs: background loops, logs and traces."""
