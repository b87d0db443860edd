"""The command line as a process of its own."""

import gc


def start() -> None:
    # What the imports made lasts as long as the process, so the collector need never look at it, not even on exit.
    gc.freeze()
    from ptxemu.cli import main

    try:
        main(prog_name="ptxemu")
    finally:
        gc.freeze()


if __name__ == "__main__":
    start()
