"""Run every benchmark in turn. Each prints Markdown tables, and takes --help when run by itself."""

import os
import platform
import subprocess
import sys

import psutil

ALL = (
    "worker",
    "service",
    "client",
    "journal",
    "sources",
    "talend_import",
    "history_questions",
    "dashboard",
    "watch",
)

memory = psutil.virtual_memory().total / 2**30
print(f"{os.cpu_count()} {platform.machine()} cores, {memory:.0f} GiB, Python {platform.python_version()}")
for name in sys.argv[1:] or ALL:
    print(f"\n## {name}\n", flush=True)
    python = ".venv-clients/bin/python" if name in ("client", "journal") else sys.executable
    subprocess.run([python, "-m", f"benchmarks.{name}"], check=True)
