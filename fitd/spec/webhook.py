"""Whom to tell when a job has ended. No message here may quote either field."""

import base64
from typing import Annotated

from pydantic import ConfigDict, Field, field_validator

from fitd.spec.base import Section

_ENCODED = "whsec_"

Hidden = Annotated[
    str, Field(min_length=1, max_length=2000, repr=False, json_schema_extra={"writeOnly": True})
]


class Webhook(Section):
    model_config = ConfigDict(hide_input_in_errors=True)

    url: Hidden
    secret: Hidden = Field(description="`whsec_` and a key in base64, or any other text as it is.")

    @property
    def key(self) -> bytes:
        return _key(self.secret)

    @field_validator("url")
    @classmethod
    def _is_http(cls, url: str) -> str:
        if not url.lower().startswith(("http://", "https://")):
            raise ValueError("Begin it with https:// or http://.")
        return url

    @field_validator("secret")
    @classmethod
    def _holds_a_key(cls, secret: str) -> str:
        if not _key(secret):
            raise ValueError(f"Follow {_ENCODED} with base64, as `openssl rand -base64 32` gives.")
        return secret


def _key(secret: str) -> bytes:
    if not secret.startswith(_ENCODED):
        return secret.encode()
    digits = secret.removeprefix(_ENCODED).rstrip("=")
    try:
        return base64.b64decode(digits + "=" * (-len(digits) % 4), validate=True)
    except ValueError:
        return b""
