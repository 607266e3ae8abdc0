"""A function in a child process with a cap on its memory, for work on files that may exhaust or abort a process.

multiprocessing would import the user's `__main__` again in the child, and torch with it.
"""

import os
import pickle
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from subprocess import DEVNULL, PIPE
from typing import IO, Any, Self

import psutil

from ..base.errors import BertBlendError

MAX_MEMORY = 1_500_000_000
_POLL_SECONDS = 0.05
_START = f"import sys; sys.path[:] = sys.argv[2:]; from {__name__} import _serve; _serve(int(sys.argv[1]))"
# Arrow's own allocator and a pool of BLAS threads reserve memory that they never use, which an rlimit counts.
_FRUGAL = {"ARROW_DEFAULT_MEMORY_POOL": "system", "OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}


class OutOfMemory(BertBlendError):
    """The child went over its cap, or aborted, as native code does when it is refused memory."""


class Killed(Exception):
    """`kill` ended the child."""


class Pipe:
    """Carries whatever can be pickled. An exception that is sent is raised where it is received."""

    def __init__(self, incoming: IO[bytes], outgoing: IO[bytes]) -> None:
        self._incoming = incoming
        self._outgoing = outgoing

    def send(self, message: object) -> None:
        pickled = pickle.dumps(message)
        with suppress(OSError):  # the other end has gone, and the next `receive` says why
            self._outgoing.write(pickled)
            self._outgoing.flush()

    def receive(self) -> Any:
        if isinstance(message := pickle.load(self._incoming), Exception):
            raise message
        return message


class Capped(Pipe):
    """Runs the module-level `function(pipe, *arguments)`, whose result is the last message. Use it in a `with`."""

    def __init__(self, function: Callable[..., object], *arguments: object, memory: int = MAX_MEMORY) -> None:
        command = [sys.executable, "-c", _START, str(os.getpid()), *map(str, sys.path)]
        self._temporary = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)  # a killed child cannot tidy up
        variables = os.environ | _FRUGAL | {"TMPDIR": self._temporary.name}
        self.process = psutil.Popen(command, stdin=PIPE, stdout=PIPE, stderr=DEVNULL, env=variables)
        super().__init__(self.process.stdout, self.process.stdin)
        self._memory = memory
        self._is_killed = False
        threading.Thread(target=self._watch, daemon=True).start()
        self.send(memory)
        self.send((function, arguments))

    def _family(self) -> list[psutil.Process]:
        with suppress(psutil.Error):
            return [self.process, *self.process.children(recursive=True)]
        return []

    def _end(self) -> None:
        for process in self._family():
            with suppress(psutil.Error):
                process.kill()

    def _watch(self) -> None:
        while self.process.is_running() and not self._is_killed:
            with suppress(psutil.Error):
                if sum(process.memory_info().rss for process in self._family()) > self._memory:
                    self._end()
            time.sleep(_POLL_SECONDS)

    def receive(self) -> Any:
        try:
            return super().receive()
        except (EOFError, pickle.UnpicklingError, MemoryError):
            if self._is_killed:
                raise Killed from None
            raise OutOfMemory(
                f"The file needs more than {self._memory / 1e6:,.0f} MB of memory. Split it, or save it as CSV."
            ) from None

    def kill(self) -> None:
        """End the child and its own children. Any thread may call this, at any time."""
        self._is_killed = True
        self._end()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
        self.process.wait()
        self._temporary.cleanup()
        for stream in (self._incoming, self._outgoing):
            with suppress(OSError):
                stream.close()


def _end_with(parent: int) -> None:
    with suppress(psutil.Error):
        process = psutil.Process(parent)
        while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
            time.sleep(_POLL_SECONDS)
    os._exit(1)


def _serve(parent: int) -> None:
    pipe = Pipe(sys.stdin.buffer, os.fdopen(os.dup(1), "wb"))
    os.dup2(2, 1)  # so that nothing printed is taken for a message
    threading.Thread(target=_end_with, args=[parent], daemon=True).start()
    memory = pipe.receive()
    if sys.platform == "linux":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if not 0 <= resource.getrlimit(resource.RLIMIT_DATA)[0] < memory:
            resource.setrlimit(resource.RLIMIT_DATA, (memory, memory))
    try:
        function, arguments = pipe.receive()
        pipe.send(function(pipe, *arguments))
    except (BertBlendError, OSError, MemoryError) as error:
        pipe.send(error)
    except BaseException as error:  # a panic in Rust is no Exception, and not every error can be pickled
        failure = RuntimeError(f"{type(error).__name__}: {error}")
        failure.add_note(traceback.format_exc())
        pipe.send(failure)
