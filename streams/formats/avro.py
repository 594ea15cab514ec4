"""Avro records in Confluent's framing: a zero byte, the schema's id in four bytes, and the record."""

from collections.abc import Mapping
from io import BytesIO
from typing import Any

import fastavro
import orjson
from cachetools import TTLCache
from confluent_kafka.schema_registry import Schema, SchemaRegistryClient
from confluent_kafka.schema_registry.error import SchemaRegistryError

from msgode.streams.memo import Memo
from msgode.streams.records import MAX_DEPTH, InputError, Reason, UnfitError, UnreachableError

_NO_SUCH_SCHEMA = 40403


class Registry:
    """While the registry is away, `load` raises UnreachableError, so that records wait and are not rejected."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        try:
            self._client = SchemaRegistryClient({"timeout": 3, "max.retries": 0, **options})
        except (ValueError, TypeError, OSError) as error:
            # The client's own words may quote a URL, with its password.
            cause = str(error) if "Unrecognized" in str(error) else "its url, login or certificates are not usable"
            raise InputError(f"bad setting input.registry: {cause}") from None
        self._schemas: Memo[Any] = Memo()
        self._refused: TTLCache[bytes, str] = TTLCache(4096, 60)

    def load(self, value: bytes) -> Any:
        head = value[:5]
        if len(head) < 5 or head[0]:
            raise UnfitError(Reason.BAD_FORMAT, "it does not begin with a zero byte and a schema id")
        schema, body = self._schemas.get(head) or self._fetch(head), BytesIO(value[5:])
        try:
            message = fastavro.schemaless_reader(body, schema, None)
        except Exception as error:  # Bytes that are not what the schema says can raise nearly anything.
            raise UnfitError(Reason.BAD_FORMAT, f"it does not fit its schema: {error!r:.200}") from None
        if body.read(1):
            raise UnfitError(Reason.BAD_FORMAT, "it is longer than its schema says")
        return message

    def _fetch(self, head: bytes) -> Any:
        number = int.from_bytes(head)
        if not (refusal := self._refused.get(head)):
            try:
                named: dict[str, Any] = {}
                schema = self._parsed(self._ask("get_schema", number), named)
                _takes_room(schema, named, 0)
                return self._schemas.keep(head, schema, 10 * len(str(schema)))
            except InputError:
                raise
            except Exception as error:
                refusal = self._refused[head] = f"schema {number} cannot be used: {error!s:.200}"
        raise UnfitError(Reason.BAD_FORMAT, refusal)

    def _parsed(self, schema: Schema, named: dict[str, Any]) -> Any:
        if schema.schema_type not in (None, "AVRO"):
            raise ValueError(f"it is {schema.schema_type}, not Avro")
        for reference in schema.references or ():
            if reference.name not in named:
                self._parsed(self._ask("get_version", reference.subject, reference.version).schema, named)
        return fastavro.parse_schema(orjson.loads(schema.schema_str or ""), named)

    def _ask(self, question: str, *arguments: object) -> Any:
        try:
            return getattr(self._client, question)(*arguments)
        except SchemaRegistryError as error:
            status = error.http_status_code
            if error.error_code == _NO_SUCH_SCHEMA or (status == 404 and question == "get_version"):
                raise ValueError("the registry does not have it") from None
            if 400 <= status < 500 and status not in (408, 429):
                raise InputError(f"the schema registry answered {status}: check input.registry") from None
            raise UnreachableError(f"the schema registry answered {status}") from None
        except Exception as error:
            raise UnreachableError(f"the schema registry does not answer ({type(error).__name__})") from None


def _takes_room(schema: Any, named: Mapping[str, Any], depth: int) -> bool:
    """Whether a value has any bytes. Refuses schemas with which a small record could fill the stack or the memory."""
    if depth > MAX_DEPTH:
        raise ValueError(f"it is recursive, or nested more than {MAX_DEPTH} deep")
    if isinstance(schema, str):
        return _takes_room(named[schema], named, depth) if schema in named else schema != "null"
    if isinstance(schema, list):
        return bool([_takes_room(choice, named, depth) for choice in schema])
    if "fields" in schema:
        return True in [_takes_room(field["type"], named, depth + 1) for field in schema["fields"]]
    inner = schema.get("items", schema.get("values"))
    if inner and not _takes_room(inner, named, depth + 1):
        raise ValueError("it has a list of empty values")
    return bool(schema["type"] != "null" and schema.get("size") != 0)
