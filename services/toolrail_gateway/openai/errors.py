"""Errors in OpenAI's shape."""

from dataclasses import dataclass
from typing import Any

from starlette.responses import Response

from toolrail.errors import RequestError
from toolrail.payloads import to_json
from toolrail_gateway.bearers import challenge
from toolrail_gateway.callers import http_status

_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
_CODES = {"UNAUTHENTICATED": "invalid_api_key", "NOT_FOUND": "model_not_found"}
_WORTH_RETRYING = (429, 503)


@dataclass
class ApiError(Exception):
    status: int
    code: str
    message: str
    param: str | None = None
    about: dict[str, Any] | None = None
    """The run that it came of."""

    @classmethod
    def of(cls, error: RequestError) -> "ApiError":
        code = _CODES.get(error.status, error.status.lower())
        return cls(http_status(error), code, error.message)

    @property
    def body(self) -> dict[str, Any]:
        usual = "server_error" if self.status >= 500 else "invalid_request_error"
        error = {
            "message": self.message,
            "type": _TYPES.get(self.status, usual),
            "param": self.param,
            "code": self.code,
        }
        return {"error": {**error, "toolrail": self.about} if self.about else error}

    @property
    def response(self) -> Response:
        """Unless told not to, OpenAI's clients send a request again after a 409 or any 5xx."""
        headers = {"x-should-retry": to_json(self.status in _WORTH_RETRYING)}
        return json_response(self.body, self.status, headers | challenge(self.status))


def json_response(
    body: object, status: int = 200, headers: dict[str, str] | None = None
) -> Response:
    return Response(to_json(body), status, headers, media_type="application/json")


def bad(param: str | None, message: str, code: str = "invalid_value") -> ApiError:
    return ApiError(400, code, message, param)
