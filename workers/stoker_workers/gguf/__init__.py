"""GGUF files on llama.cpp's server, which runs as the worker's child. Nothing here imports torch."""
