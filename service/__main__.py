"""The entry point of the `latentia` command."""

import os


def main() -> None:
    # Large computations use our thread pool, and BLAS threads would oversubscribe the cores.
    # BLAS reads these variables when numpy is imported.
    for library in ("OPENBLAS", "MKL"):
        os.environ.setdefault(f"{library}_NUM_THREADS", "1")
    from service.cli import run_command

    run_command()


if __name__ == "__main__":
    main()
