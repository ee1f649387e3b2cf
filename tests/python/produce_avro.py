"""Writes rows with Confluent's own serializer. Usage: produce_avro.py BROKERS REGISTRY TOPIC"""

import json
import sys
from datetime import UTC, date, datetime, time
from decimal import Decimal
from uuid import UUID

from confluent_kafka import Producer
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

brokers, url, topic = sys.argv[1:]
registry = SchemaRegistryClient({"url": url})
producer = Producer({"bootstrap.servers": brokers})


def serializer(name, types):
    fields = [{"name": field, "type": kind} for field, kind in types.items()]
    schema = json.dumps({"type": "record", "name": name, "fields": fields})
    return AvroSerializer(
        registry, schema, conf={"subject.name.strategy.type": "TOPIC"}
    )


def send(writer, row_id, row):
    key = keys({"id": row_id}, SerializationContext(topic, MessageField.KEY))
    row = row and {"id": row_id, **row}
    producer.produce(
        topic, writer(row, SerializationContext(topic, MessageField.VALUE)), key
    )


def logical(kind, name, **more):
    return {"type": kind, "logicalType": name, **more}


TYPES = {
    "id": "int",
    "total": logical("bytes", "decimal", precision=40, scale=2),
    "day": logical("int", "date"),
    "at": logical("long", "timestamp-micros"),
    "clock": logical("int", "time-millis"),
    "token": logical("string", "uuid"),
    "weight": "float",
    "raw": {"type": "fixed", "name": "Two", "size": 2},
    "state": {"type": "enum", "name": "State", "symbols": ["NEW", "PAID"]},
    "marks": {"type": "array", "items": ["null", "long"]},
    "extra": {"type": "map", "values": "boolean"},
    "note": ["null", "string"],
}
ROW = {
    "total": Decimal("-12345678901234567890123456789012345678.90"),
    "day": date(1, 1, 1),
    "at": datetime(2024, 2, 29, 23, 59, 59, 999999, UTC),
    "clock": time(4, 5, 6, 7000),
    "token": UUID(int=255),
    "weight": 5.17,
    "raw": b"\x00\xff",
    "state": "PAID",
    "marks": [-(2**63), None],
    "extra": {"é": True},
    "note": None,
}

keys = serializer("Id", {"id": "int"})
first = serializer("Order", TYPES)
second = serializer("Order", {**TYPES, "id": "long", "added": "string"})
send(first, 1, ROW)
send(first, 2, ROW)
send(second, 3, {**ROW, "note": "third", "added": "later"})
send(second, 2, None)
sys.exit(producer.flush(60))
