"""`stoker backup` and `stoker restore`: the archive, the database in it, and the two directions."""
