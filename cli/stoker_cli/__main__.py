"""The entry point."""

import gc


def main() -> None:
    # Imports make many objects and little garbage. Looking through them would take a third of a short command's time.
    gc.set_threshold(20_000)
    from stoker_cli.main import run

    gc.freeze()
    run()


if __name__ == "__main__":
    main()
