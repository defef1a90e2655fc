"""The few calls of Confluent's schema registry API that are needed."""

from base64 import b64encode
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError
from urllib.parse import quote
from urllib.request import Request, urlopen

import msgspec

from streamfraud.engine.ports import RefusedError, StreamError
from streamfraud.settings.running import Kafka
from streamfraud_connectors.config import Secrets
from streamfraud_connectors.trust import trusting

_TIMEOUT_S = 3
_NO_SUCH_SCHEMA = (40401, 40402, 40403)
_MOST_REFERENCES = 500


class RegistryError(StreamError):
    """The registry gives no answer that can be used. That is never a record's fault."""


class _Reference(msgspec.Struct):
    name: str
    subject: str
    version: int


class Schema(msgspec.Struct, rename={"text": "schema", "kind": "schemaType"}):
    text: str
    kind: str | None = None  # For Avro.
    references: list[_Reference] | None = None


class _Registered(msgspec.Struct):
    id: int


class _Failure(msgspec.Struct):
    error_code: int


class SchemaRegistry:
    def __init__(self, settings: Kafka, secrets: Secrets) -> None:
        self._url, self._tls = str(settings.schema_registry).rstrip("/"), trusting(settings)
        login = f"{settings.registry_username}:{secrets.reveal('registry_password')}"
        self._login = settings.registry_username and f"Basic {b64encode(login.encode()).decode()}"

    def schemas(self, path: str) -> dict[str, Schema]:
        """Each that this one refers to, by name, after its own references; then itself, as ""."""
        found: dict[str, Schema] = {}
        asked: set[str] = set()

        def fetch(name: str, path: str) -> None:
            asked.add(name)
            if len(asked) > _MOST_REFERENCES:
                raise ValueError(f"its schema refers to over {_MOST_REFERENCES} others")
            schema = self._ask(path, Schema)
            for other in schema.references or ():
                if other.name not in asked:
                    subject = quote(other.subject, safe="")
                    fetch(other.name, f"subjects/{subject}/versions/{other.version}")
            found[name] = schema

        fetch("", f"schemas/{path}")
        return found

    def register(self, subject: str, text: str) -> int:
        return int(self._ask(f"subjects/{subject}/versions", _Registered, {"schema": text}).id)

    def _ask(self, path: str, kind: type, body: object = None) -> Any:
        headers = {"Content-Type": "application/vnd.schemaregistry.v1+json"}
        request = Request(
            f"{self._url}/{path}", msgspec.json.encode(body) if body else None, headers
        )
        if self._login:
            request.add_unredirected_header("Authorization", self._login)
        try:
            with urlopen(request, timeout=_TIMEOUT_S, context=self._tls) as response:
                return msgspec.json.decode(response.read(), type=kind)
        except HTTPError as error:
            if error.code == 404 and not body and _code(error) in _NO_SUCH_SCHEMA:
                raise ValueError(f"kafka.schema_registry has no {path}") from None
            cause = f"{self._url} answers {error.code} for {path}"
            raise (RefusedError if error.code in (409, 422) and body else RegistryError)(
                cause
            ) from None
        except (OSError, HTTPException, msgspec.DecodeError) as error:
            raise RegistryError(f"the schema registry at {self._url} fails: {error}") from None


def _code(error: HTTPError) -> int:
    """A proxy's 404, or that of a wrong path, has none of the registry's."""
    try:
        return msgspec.json.decode(error.read(), type=_Failure).error_code
    except (OSError, HTTPException, msgspec.DecodeError):
        return 0
