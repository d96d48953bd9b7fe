"""A worker that imports its libraries now, and its app only once a pipe is closed.

Run as `python -m toolrail_cli.stack.standby PIPE_FD worker APP`.
"""

import os
import sys

import toolrail_worker.worker  # noqa: F401
from toolrail_cli.main import main

if __name__ == "__main__":
    pipe = int(sys.argv.pop(1))
    os.read(pipe, 1)
    os.close(pipe)
    main()
