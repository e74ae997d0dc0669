"""Bad input, with the HTTP status that a server answers it by."""

from __future__ import annotations

from driving.support.errors import InputError


class HttpError(InputError):
    status = 400


class Unauthorized(HttpError):
    status = 401


class Forbidden(HttpError):
    status = 403


class NotFound(HttpError):
    status = 404


class Conflict(HttpError):
    status = 409


class TooLarge(HttpError):
    status = 413


class Busy(HttpError):
    status = 429


class Unavailable(HttpError):
    """The database cannot be used now."""

    status = 503
