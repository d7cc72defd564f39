"""Runs `inspect` jobs, on transformers, since vLLM keeps neither attention nor hidden states."""
