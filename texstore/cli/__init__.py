"""The command line. Each command loads what it needs only when it runs, so that start-up stays quick."""


def main() -> None:
    from texstore.cli.app import run

    run()
