"""What a hangup does to a command that runs for long."""

import signal


def stop_on_hangup() -> None:
    """Make a hangup a SIGTERM, unless `nohup` has said to ignore it."""

    def on_hangup(*_: object) -> None:
        # A closing terminal and its shell each send one, and a second SIGTERM would cut a drain short.
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        signal.raise_signal(signal.SIGTERM)

    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        signal.signal(signal.SIGHUP, on_hangup)
