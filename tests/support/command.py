"""The `stoker` command as a fork of a warm process, which saves it half a second of imports."""

import os
import subprocess

from tests.support.cluster import STOKER, WITHOUT_AN_ENGINE, warm


class Command(subprocess.Popen):
    """Takes `Popen`'s pipes, `text`, `env` and `cwd`. The docs' examples run the command as a new program."""

    def __init__(self, *arguments, **options):
        super().__init__([*STOKER, *map(str, arguments)], **options)

    def _execute_child(self, args, _executable, _preexec, _close_fds, _pass_fds, cwd, env, *rest):
        pipes = rest[3:9]
        stdin, _, _, stdout, _, stderr = pipes
        files = {number: file for number, file in enumerate((stdin, stdout, stderr)) if file != -1}
        # It has been adopted, so `Popen` can wait for it as for any child.
        self.pid = warm(WITHOUT_AN_ENGINE).fork(args[1:], files=files, environment=env, folder=cwd).pid
        self._child_created = True
        self._close_pipe_fds(*pipes)


def start(url, *arguments, env=(), **options):
    """With a pipe for each of its streams."""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return Command(*arguments, env=os.environ | {"STOKER_URL": url} | dict(env), **pipes | options)


def output(*arguments, **options):
    """What it prints, once it has succeeded."""
    process = Command(*arguments, stdout=subprocess.PIPE, text=True, **options)
    printed, _ = process.communicate()
    assert process.returncode == 0
    return printed
