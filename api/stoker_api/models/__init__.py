"""The configured models, and the workers that serve them."""
