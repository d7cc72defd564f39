"""What `stoker batch` does with files of requests, and with tables."""
