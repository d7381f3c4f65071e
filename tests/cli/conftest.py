import shlex
import subprocess

import pytest


@pytest.fixture
def sh(tmp_path):
    """Runs a command as a user would, with no terminal."""

    def run(command, status=0, **options):
        options = {"cwd": tmp_path, "stdin": subprocess.DEVNULL} | options
        done = subprocess.run(shlex.split(command), capture_output=True, text=True, check=False, **options)
        assert "Traceback" not in done.stderr, done.stderr
        assert done.returncode == status, done.stdout + done.stderr
        return done

    return run
