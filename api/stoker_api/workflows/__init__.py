"""Work that waits: jobs with a start time, parents or remote files, and workflows of them."""
