"""A MariaDB of one's own, on a socket in a temporary folder, and the tables that Talend keeps there."""

import getpass
import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pymysql

from runmeter_sources.talend.rows import LOGS, METER, STATS
from tests.support.server import eventually

AMC_TABLES = {"amcstats": STATS, "amcmeter": METER, "amclogs": LOGS}
_TYPES = {
    "moment": "datetime",
    **dict.fromkeys(("pid", "father_pid", "root_pid"), "varchar(20)"),
    **dict.fromkeys(("project", "context"), "varchar(50)"),
    **dict.fromkeys(("system_pid", "duration"), "bigint"),
    **dict.fromkeys(("priority", "code", "count", "reference"), "int"),
}


def create_table(name, columns):
    """As Talend creates it: no key, no index, every column nullable."""
    definitions = ", ".join(f"`{column}` {_TYPES.get(column, 'varchar(255)')}" for column in columns)
    return f"CREATE TABLE `{name}` ({definitions})"


def program(name):
    return shutil.which(name, path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")


class MariaDB:
    def __init__(self, socket):
        self.socket = str(socket)
        self.pid = None

    def connect(self, database=None, **options):
        return pymysql.connect(unix_socket=self.socket, user="root", database=database, **options)

    def url(self, database, account="root"):
        return f"mysql://{account}@localhost/{database}?unix_socket={self.socket}"

    def is_up(self):
        try:
            self.connect().close()
        except pymysql.OperationalError:
            return False
        return True


@contextmanager
def running_mariadb(*options):
    with tempfile.TemporaryDirectory(prefix="mariadb") as folder:
        common = ["--no-defaults", f"--datadir={folder}/data", f"--user={getpass.getuser()}", *options]
        install = [program("mariadb-install-db"), *common, "--auth-root-authentication-method=normal"]
        subprocess.run([*install, "--skip-test-db"], check=True, capture_output=True)
        database = MariaDB(Path(folder, "socket"))
        listen = [f"--socket={database.socket}", "--skip-networking", f"--log-error={folder}/errors"]
        with subprocess.Popen([program("mariadbd"), *common, *listen], stderr=subprocess.DEVNULL) as process:
            try:
                database.pid = process.pid
                eventually(database.is_up)
                yield database
            finally:
                process.kill()
