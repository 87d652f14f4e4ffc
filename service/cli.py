"""The `latentia` command."""

import argparse
import gc
import logging
import os
import signal
import sys
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

from pydantic import ValidationError

from model_store.backup import Backup
from model_store.storage import Storage, open_storage
from schemas.errors import LatentiaError, NotFoundError
from service.jobs.fork_server import open_socket_directory, start_fork_server
from service.jobs.warm_up import (
    compile_kernels,
    select_portable_cpu_target,
    use_writable_kernel_cache,
)
from service.keys import is_loopback, read_or_create_key
from service.logs import configure_logs
from service.settings import Settings
from service.shared_arrays import enable_array_sharing

log = logging.getLogger(__name__)


def serve_http(settings: Settings) -> None:
    """Serve HTTP requests."""
    from service.api import server

    # Report an invalid store location now, in one line, instead of in a traceback later.
    open_storage(settings.store)
    if settings.auth == "auto" and not settings.api_keys and not is_loopback(settings.host):
        key_file = settings.key_file.expanduser().absolute()
        os.environ["LATENTIA_API_KEYS"] = read_or_create_key(key_file)
        log.warning("Requests need the API key in %s", key_file)
    if settings.workers == 1:
        start_fork_server()
        gc.disable()  # Garbage collection slows imports. The app re-enables it at startup.
    # uvicorn re-raises SIGTERM after draining, and the default handler would skip cleanup.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    server.run_server(settings)


def start_workers(settings: Settings) -> None:
    """Run jobs from the Redis queue."""
    start_fork_server()
    from service.jobs.worker import run_workers

    run_workers(settings)


def precompile_kernels(settings: Settings) -> None:
    """Compile all kernels ahead of time, for example in a container image build."""
    compile_kernels()


def back_up_store(settings: Settings, target: str) -> None:
    """Copy the store, which may be in use, to a directory or s3://bucket/prefix."""
    backup = Backup(_open_existing_storage(settings.store), open_storage(target))
    backup.run()
    print(f"Models copied to {target}: {backup.n_models:,}")
    if backup.n_datasets:
        print(f"Datasets copied: {backup.n_datasets:,}")
    _report_damage(
        backup, {settings.store: backup.damaged_in_source, target: backup.damaged_in_target}
    )


def repair_store(settings: Settings, backup_location: str) -> None:
    """Replace the store's damaged files with their copies in a backup. Nothing else changes."""
    source, target = map(_open_existing_storage, (backup_location, settings.store))
    backup = Backup(source, target, repair_only=True)
    backup.run()
    _report_damage(backup, {settings.store: backup.damaged_in_target})


def _open_existing_storage(location: str) -> Storage:
    if "://" not in location and not Path(location).expanduser().is_dir():
        raise NotFoundError(f"There is no store at {location}. Check the path, and --store.")
    return open_storage(location)


def _report_damage(backup: Backup, damaged_by_location: dict[str, list[str]]) -> None:
    """Print the repaired objects, and exit with status 1 if any damage remains."""
    for description in backup.repaired:
        print(f"Repaired: {description}")
    lines = [
        f"latentia: {description} in {location} is damaged or has a newer format."
        for location, descriptions in damaged_by_location.items()
        for description in descriptions
    ]
    if lines:
        remedy = (
            "Run `latentia repair --store DAMAGED_STORE INTACT_STORE`, or delete these objects."
        )
        sys.exit("\n".join([*lines, remedy]))


COMMANDS: dict[str, Callable[..., None]] = {
    "serve": serve_http,
    "worker": start_workers,
    "compile": precompile_kernels,
    "backup": back_up_store,
    "repair": repair_store,
}


def run_command() -> None:
    arguments = vars(_build_parser().parse_args())
    command = COMMANDS[arguments.pop("command")]
    operands = arguments.pop("operands", [])
    # Child processes inherit the flags as environment variables.
    os.environ.update({f"LATENTIA_{name.upper()}": value for name, value in arguments.items()})
    try:
        settings = Settings()
    except ValidationError as error:
        messages = (f"{details['loc'][0]}: {details['msg']}" for details in error.errors())
        sys.exit("latentia: " + "; ".join(messages))
    configure_logs(settings.log_level)
    if settings.cluster and not find_spec("distributed"):
        sys.exit("latentia: --cluster needs Dask. Install latentia[cluster].")
    if settings.portable_kernels:
        select_portable_cpu_target()
    try:
        with use_writable_kernel_cache(), open_socket_directory(), enable_array_sharing():
            command(settings, *operands)
    except (LatentiaError, OSError) as error:
        sys.exit(f"latentia: {error}")


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="latentia")
    subparsers = parser.add_subparsers(dest="command", required=True)
    for name, command in COMMANDS.items():
        subparser = subparsers.add_parser(
            name,
            help=command.__doc__,
            description=f"{command.__doc__} Each flag is also an environment variable, "
            "LATENTIA_<NAME>.",
            argument_default=argparse.SUPPRESS,
        )
        if command is back_up_store:
            subparser.add_argument(
                "operands", nargs=1, metavar="TARGET", help="The backup location."
            )
        if command is repair_store:
            subparser.add_argument(
                "operands", nargs=1, metavar="BACKUP", help="The backup location."
            )
        for setting, field in reversed(Settings.model_fields.items()):
            if not field.repr:
                continue  # Secrets have no flag, because other users can read a command line.
            help_text = f"{field.description} Default: {field.default}.".replace("%", "%%")
            subparser.add_argument(
                f"--{setting.replace('_', '-')}", metavar="VALUE", help=help_text
            )
    return parser
