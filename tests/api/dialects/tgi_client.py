"""Runs in the environment of the `text-generation` client: makes each call on stdin, and prints what came of it."""

import json
import sys

from text_generation import Client

for line in sys.stdin:
    url, headers, method, options = json.loads(line)
    try:
        made = getattr(Client(url, headers, timeout=90), method)(**options)
        outcome = (
            made.model_dump(mode="json") if hasattr(made, "model_dump") else [m.model_dump(mode="json") for m in made]
        )
    except Exception as error:
        outcome = {"raised": f"{type(error).__module__}.{type(error).__name__}", "message": str(error)}
    print(json.dumps(outcome), flush=True)
