"""Runs programs, and installs the ones that come from Debian."""

import os
import shlex
import shutil
import subprocess

import pytest


def run(*command, **options):
    """The command's output. If it fails, so does the check, with the end of what it wrote."""
    done = subprocess.run(command, capture_output=True, text=True, **options)
    if done.returncode:
        written = (done.stdout + done.stderr)[-4000:]
        pytest.fail(f"{shlex.join(map(str, command))}\nexited with {done.returncode}:\n{written}", pytrace=False)
    return done.stdout.strip()


def install_from_debian(*programs):
    """Each program comes from the package of the same name."""
    if missing := [program for program in programs if not shutil.which(program)]:
        run("apt-get", "update")
        unattended = os.environ | {"DEBIAN_FRONTEND": "noninteractive"}
        run("apt-get", "install", "--yes", "--no-install-recommends", *missing, env=unattended)
