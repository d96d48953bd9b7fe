"""A process that makes the schema checks which could take long, and dies of any that does.

It reads a question on each line, and answers on a line. It ends when its input does.
"""

import json
import resource
import signal
import sys
from contextlib import suppress
from decimal import Decimal

from toolrail_coordinator.core.decoding.values import write_document
from toolrail_coordinator.core.schemas import MAX_CHECK_BYTES, MAX_CHECK_SECONDS, Schema, answer


def main() -> None:
    Schema.is_timed = True
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(ValueError):  # the system has a lower limit, or none of this kind
        resource.setrlimit(resource.RLIMIT_AS, (MAX_CHECK_BYTES, MAX_CHECK_BYTES))
    for line in sys.stdin.buffer:
        question = json.loads(line, parse_float=Decimal)
        # Processor time, so that a busy machine refuses nothing. The signal is fatal.
        signal.setitimer(signal.ITIMER_PROF, MAX_CHECK_SECONDS)
        found = answer(*question)
        signal.setitimer(signal.ITIMER_PROF, 0)
        sys.stdout.buffer.write(write_document(found).encode(errors="surrogatepass") + b"\n")
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    main()
