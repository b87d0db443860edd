"""The command line as a process of its own."""

import gc

from ptxemu.base import startup


def start() -> None:
    startup.quit_on_interrupt()
    # What the imports made lasts as long as the process, so the collector need never look at it, not even on exit.
    gc.freeze()
    from ptxemu.cli import main, streams

    try:
        with streams.guarded():
            main(prog_name="ptxemu")
    finally:
        gc.freeze()


if __name__ == "__main__":
    start()
