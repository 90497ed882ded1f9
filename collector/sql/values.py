"""Converting the values that DuckDB returns into JSON values, for printing."""

import math
from datetime import UTC, datetime, timedelta
from decimal import Decimal


def to_json_value(value: object) -> object:
    """Return a value that consists only of JSON's types."""
    match value:
        case None | str() | int():
            return value
        case float():
            return value if math.isfinite(value) else str(value)
        case datetime():
            utc = value.astimezone(UTC) if value.utcoffset() else value  # A time with no zone is taken as UTC.
            return utc.replace(tzinfo=None).isoformat() + "Z"
        case timedelta():
            return value.total_seconds()
        case Decimal():
            return int(value) if value == int(value) else float(value)
        case bytes():
            return value.hex()
        case list() | tuple():
            return [to_json_value(item) for item in value]
        case dict():
            return {str(to_json_value(key)): to_json_value(item) for key, item in value.items()}
    return str(value)
