"""One tenant against the rest."""
