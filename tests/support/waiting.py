import time


def until(condition, seconds=30, message=None):
    """Poll until the condition gives something true, and return that."""
    began = time.monotonic()
    while not (value := condition()):
        waited = time.monotonic() - began
        assert waited < seconds, message or f"still false after {seconds} s"
        # Over a long wait, quick polls would take a quarter of a core from what is awaited.
        time.sleep(min(0.03 + waited / 40, 0.2))
    return value
