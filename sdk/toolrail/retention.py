"""From a caller's Python values to the request that purges sessions."""

from datetime import UTC, datetime, timedelta

from toolrail.requesting import invalid
from toolrail.stats import checked_moment
from toolrail.v1.retention_pb2 import PurgeSessionsRequest


def purge_request(older_than: timedelta | datetime, dry_run: bool) -> PurgeSessionsRequest:
    now = datetime.now(UTC)
    try:
        before = now - older_than if isinstance(older_than, timedelta) else older_than
    except OverflowError:
        raise invalid("`older_than` is too long a time.") from None
    if checked_moment("older_than", before) > now:
        raise invalid("`older_than` is in the future, so it would take every session. Check it.")
    request = PurgeSessionsRequest(dry_run=dry_run)
    request.before_time.FromDatetime(before)
    return request
