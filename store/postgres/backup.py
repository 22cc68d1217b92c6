"""Copies a store with `pg_dump`."""

import os
import shutil
import subprocess
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from psycopg.conninfo import conninfo_to_dict, make_conninfo

from capybara_collector.pipeline.storage.location import Dsn
from capybara_collector.store.database import StoreError
from capybara_collector.store.postgres.session import SCHEMA

_PROGRESS_SECONDS = 0.2


def dump(dsn: Dsn, target: Path, progress: Callable[[int, None], None]) -> None:
    """Write the store's schema to `target`, in the archive format that `pg_restore` reads."""
    if not (program := shutil.which("pg_dump")):
        raise StoreError(
            "pg_dump is not on the PATH. Install PostgreSQL's client programs, "
            f"or run this where they are: pg_dump --format=custom --schema={SCHEMA} --file=FILE DATABASE"
        )
    parameters, environment = conninfo_to_dict(dsn.secret), dict(os.environ)
    if password := parameters.pop("password", None):  # Other users can list a program's arguments.
        environment["PGPASSWORD"] = str(password)
    if parameters.pop("sslpassword", None):
        raise StoreError("pg_dump can be given sslpassword safely only in a service file. Name one with service=")
    command = [program, "--format=custom", f"--schema={SCHEMA}", "--no-password", "--no-sync", f"--file={target}"]
    command.append(f"--dbname={make_conninfo('', **parameters)}")
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True, errors="replace") as process:
        try:
            stderr = None
            while stderr is None:
                progress(target.stat().st_size, None)
                with suppress(subprocess.TimeoutExpired):
                    stderr = process.communicate(timeout=_PROGRESS_SECONDS)[1]
        finally:
            process.kill()
    if process.returncode:
        raise StoreError(" ".join(stderr.split()) or f"pg_dump ended with status {process.returncode}")
