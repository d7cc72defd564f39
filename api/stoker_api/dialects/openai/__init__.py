"""OpenAI's calls."""
