"""The logits rules that vLLM lacks, each a function over a chunk of the rows that use it.

They run in the engine's process, and read nothing back from the device unless they say so.
"""
