"""The acceptance run for a card: every kind through `stoker up`, a killed worker, and speed beside vLLM."""
