"""OpenAI's Responses API. A response is a `generation` job, and nothing else is stored."""
