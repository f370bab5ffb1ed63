"""Chakra's protobuf messages, and a file as a row of them, each behind its length."""

import enum
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from gclsim_core.errors import InputError

__all__ = ["COLLECTIVE_TYPES", "NodeType", "TraceNode", "decode", "encode", "encode_metadata", "encode_node"]

VERSION = "0.0.4"


class NodeType(enum.IntEnum):
    INVALID = 0
    METADATA = 1
    MEMORY_LOAD = 2
    MEMORY_STORE = 3
    COMPUTE = 4
    SEND = 5
    RECEIVE = 6
    COLLECTIVE = 7


COLLECTIVE_TYPES = (
    "all_reduce",
    "reduce",
    "all_gather",
    "gather",
    "scatter",
    "broadcast",
    "all_to_all",
    "reduce_scatter",
    "reduce_scatter",  # In blocks of one size, as ours always are.
    "barrier",
)
"""By `comm_type`."""

_INTEGER_KINDS = ("int", "uint", "sint", "fixed", "sfixed")
_NUMBER_TYPES = ["double", "float", *(f"{kind}{bits}" for kind in _INTEGER_KINDS for bits in (32, 64))]

# The fields that we use, as (name, number, type). Text is read as bytes, so that a stray one spoils nothing.
# Attributes are left as bytes too, because most of them repeat and need be decoded only once.
_FIELDS: dict[str, list[tuple[str, int, str]]] = {
    "Metadata": [("version", 1, "bytes"), ("attr", 2, "bytes[]"), ("old_node_type", 3, "uint64")],
    "Node": [
        ("id", 1, "uint64"),
        ("name", 2, "bytes"),
        ("type", 3, "uint64"),
        ("ctrl_deps", 4, "uint64[]"),
        ("data_deps", 5, "uint64[]"),
        ("duration_micros", 7, "uint64"),
        ("inputs", 8, "Inputs"),
        ("attr", 10, "bytes[]"),
    ],
    "Inputs": [("values", 1, "bytes")],
    "Booleans": [("values", 1, "bool[]")],
    "Attribute": [
        ("name", 1, "bytes"),
        *((f"{kind}_val", 3 + 2 * index, kind) for index, kind in enumerate(_NUMBER_TYPES)),
        ("bool_val", 27, "bool"),
        ("bool_list", 28, "Booleans"),
        ("string_val", 29, "bytes"),
    ],
}


def _message_classes() -> list[Any]:
    """Made in a pool of our own, so that they cannot clash with those of Chakra's package."""
    field_types = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="chakra.proto", syntax="proto3")
    for message_name, fields in _FIELDS.items():
        message = file.message_type.add(name=message_name)
        for name, number, kind in fields:
            label = field_types.LABEL_REPEATED if kind.endswith("[]") else field_types.LABEL_OPTIONAL
            field = message.field.add(name=name, number=number, label=label)
            if kind in _FIELDS:
                field.type, field.type_name = field_types.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = field_types.Type.Value(f"TYPE_{kind.removesuffix('[]').upper()}")
            if message_name == "Attribute" and name != "name":
                field.oneof_index = 0
    file.message_type[-1].oneof_decl.add(name="value")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    names = ("Metadata", "Node", "Attribute")
    return [message_factory.GetMessageClass(pool.FindMessageTypeByName(name)) for name in names]


_Metadata, _Node, _Attribute = _message_classes()


class TraceNode(NamedTuple):
    id: int
    name: str
    type: int
    control_dependencies: tuple[int, ...]
    data_dependencies: tuple[int, ...]
    microseconds: int
    attributes: Mapping[str, Any]
    """Numbers, booleans, text, and tuples of booleans. Others are None."""
    inputs: str = ""
    """Of a metadata node only."""


def decode(content: bytes) -> tuple[Mapping[str, Any], Iterator[TraceNode]]:
    """A file's own attributes, and its nodes."""
    frames = _frames(content)
    try:
        metadata = _Metadata.FromString(next(frames, b""))
        if metadata.old_node_type:
            raise InputError(
                "it starts with a node and has no metadata, as Chakra's schema did before 2024; "
                "convert or generate the trace again with a current Chakra"
            )
        attributes = _attributes(tuple(metadata.attr))
    except (DecodeError, EOFError):
        raise InputError("it is not a Chakra trace, or is cut short before its first node") from None
    return attributes, _nodes(frames)


def _nodes(frames: Iterator[bytes]) -> Iterator[TraceNode]:
    node = None
    try:
        for frame in frames:
            yield (node := _node(frame))
    except (DecodeError, EOFError) as error:
        place = "at its first node" if node is None else f"after node {node.id}"
        fault = "cut short" if isinstance(error, EOFError) else "damaged"
        raise InputError(f"it is {fault} {place}") from None


def _frames(content: bytes) -> Iterator[bytes]:
    position, end = 0, len(content)
    while position < end:
        length = shift = 0
        while True:  # A varint: seven bits to a byte, lowest first.
            if position == end or shift > 35:
                raise EOFError
            byte = content[position]
            position += 1
            length |= (byte & 0x7F) << shift
            shift += 7
            if byte < 0x80:
                break
        if position + length > end:
            raise EOFError
        yield content[position : position + length]
        position += length


def _node(frame: bytes) -> TraceNode:
    node = _Node.FromString(frame)
    return TraceNode(
        node.id,
        _text(node.name),
        node.type,
        tuple(node.ctrl_deps),
        tuple(node.data_deps),
        node.duration_micros,
        _attributes(tuple(node.attr)),
        _text(node.inputs.values) if node.type == NodeType.METADATA else "",
    )


@lru_cache(maxsize=1024)
def _attributes(encoded: tuple[bytes, ...]) -> Mapping[str, Any]:
    return dict(map(_attribute, encoded))


@lru_cache(maxsize=4096)
def _attribute(encoded: bytes) -> tuple[str, Any]:
    attribute = _Attribute.FromString(encoded)
    field = attribute.WhichOneof("value")
    value = field and getattr(attribute, field)
    if field == "bool_list":
        value = tuple(value.values)
    return _text(attribute.name), _text(value) if isinstance(value, bytes) else value


def _text(encoded: bytes) -> str:
    return encoded.decode(errors="replace")


def encode(messages: Iterable[bytes]) -> bytes:
    """A file's content, from its metadata and then its nodes."""
    content = bytearray()
    for message in messages:
        length = len(message)
        while length >= 0x80:
            content.append(length & 0x7F | 0x80)
            length >>= 7
        content.append(length)
        content += message
    return bytes(content)


def encode_metadata(attributes: Mapping[str, Any]) -> bytes:
    encoded = [_encoded_attribute(*item) for item in attributes.items()]
    return _Metadata(version=VERSION.encode(), attr=encoded).SerializeToString()


def encode_node(node: TraceNode) -> bytes:
    return _Node(
        id=node.id,
        name=node.name.encode(errors="replace"),
        type=node.type,
        ctrl_deps=node.control_dependencies,
        data_deps=node.data_dependencies,
        duration_micros=node.microseconds,
        inputs={"values": node.inputs.encode()} if node.inputs else None,
        attr=[_encoded_attribute(*item) for item in node.attributes.items()],
    ).SerializeToString()


@lru_cache(maxsize=4096, typed=True)
def _encoded_attribute(name: str, value: bool | int | float | str | tuple[bool, ...]) -> bytes:
    """Each of Chakra's own attributes has the type that its converter gives it."""
    field: dict[str, Any]
    if isinstance(value, bool):
        field = {"bool_val": value}
    elif isinstance(value, int):
        field = {"int32_val" if name in ("comm_src", "comm_dst", "comm_tag") else "int64_val": value}
    elif isinstance(value, float):
        field = {"double_val": value}
    elif isinstance(value, str):
        field = {"string_val": value.encode(errors="replace")}
    else:
        field = {"bool_list": {"values": value}}
    return _Attribute(name=name.encode(), **field).SerializeToString()
