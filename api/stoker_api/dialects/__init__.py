"""The TGI, OpenAI and Anthropic dialects. A call becomes ordinary jobs, and their results become its answer."""
