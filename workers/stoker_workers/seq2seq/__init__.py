"""Runs `generation` and `beam` jobs on encoder-decoder models, such as T5, BART and Marian, which vLLM lacks."""
