"""Reads wandb's offline runs, also while they are written."""

import json
import struct

from wandb.proto.wandb_internal_pb2 import Record

BLOCK_SIZE, HEADER_SIZE = 32768, 7


def read_records(path):
    """Parse a .wandb file, a LevelDB log: blocks of fragments, each with a checksum, a length and a type."""
    content, offset, payload = path.read_bytes(), HEADER_SIZE, b""
    while offset + HEADER_SIZE <= len(content):
        if BLOCK_SIZE - offset % BLOCK_SIZE < HEADER_SIZE:
            offset += BLOCK_SIZE - offset % BLOCK_SIZE
            continue
        _, length, fragment_type = struct.unpack_from("<IHB", content, offset)
        if offset + HEADER_SIZE + length > len(content):
            return
        payload += content[offset + HEADER_SIZE : offset + HEADER_SIZE + length]
        offset += HEADER_SIZE + length
        if fragment_type in (1, 4):  # FULL or LAST
            yield Record.FromString(payload)
            payload = b""


def parse_values(items):
    return {item.key or item.nested_key[0]: json.loads(item.value_json) for item in items}


def get_exit_codes(records):
    return [record.exit.exit_code for record in records if record.HasField("exit")]


def read_offline_runs(directory, pattern="wandb/offline-run-*/*.wandb"):
    """Yield the run record, the history and all records of each run that has been flushed."""
    for path in sorted(directory.glob(pattern)):
        records = list(read_records(path))
        history = [parse_values(record.history.item) for record in records if record.HasField("history")]
        yield from ((record.run, history, records) for record in records if record.HasField("run"))
