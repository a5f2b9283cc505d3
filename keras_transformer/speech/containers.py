"""The kinds of audio and video files, and what each states about its own length and times.

FFmpeg does not mind a missing end. For most kinds it even shortens the duration to what is there.
"""

import os
import re
import struct
import uuid
from typing import BinaryIO

# By FFmpeg's names. It also reads playlists, which would open other files and addresses.
STATE_THEIR_SECONDS = ("flac", "mov", "au", "nistsphere", "wv", "ape", "tta", "mxf", "rm")
STATE_THEIR_BYTES = ("wav", "w64", "avi", "aiff", "caf", "matroska", "asf", "flv", "ogg")
STREAMS = ("mp3", "aac", "loas", "ac3", "eac3", "dts", "truehd", "amr", "mpeg", "mpegts", "live_flv", "nut")
CONTAINERS = (*STATE_THEIR_SECONDS, *STATE_THEIR_BYTES, *STREAMS)
# For the others FFmpeg makes them up, and wrongly where the rate changes.
HAVE_TIMESTAMPS = ("mov", "matroska", "mpeg", "mpegts", "flv", "live_flv", "asf", "avi", "ogg", "nut", "rm", "mxf")

UNKNOWN_SIZE = 0x7E00_0000  # bytes. A program that writes to a pipe states this much or more in 32 bits, or else 0
HEADER = 2**16  # bytes, which also hold the longest page of an Ogg file
MATROSKA, MATROSKA_SEGMENT = bytes.fromhex("1a45dfa3"), bytes.fromhex("18538067")
ASF = uuid.UUID("75b22630-668e-11cf-a6d9-00aa0062ce6c").bytes_le
ASF_FILE_PROPERTIES = uuid.UUID("8cabdca1-a947-11cf-8ee4-00c00c205365").bytes_le


def stated_size(file: BinaryIO) -> int:
    """How many bytes the file says that it has at least, or 0 if it does not say."""
    file.seek(0)
    header = file.read(HEADER)
    kind = header[:4]
    if kind in (b"RIFF", b"RIFX", b"FORM"):  # WAV and AVI, a big-endian WAV, and AIFF
        size = int.from_bytes(header[4:8], "little" if kind == b"RIFF" else "big")
        return 8 + size if size < UNKNOWN_SIZE else 0
    if kind in (b"RF64", b"BW64"):
        return 8 + _size_in_64_bits(header[20:28])
    if kind == b"riff":  # Wave64
        return _size_in_64_bits(header[16:24])
    if kind == b"caff":
        return _end_of_caf_data(header)
    if kind == MATROSKA:  # WebM too
        return _end_of_matroska_segment(header)
    if kind == b"OggS":
        return _end_of_last_ogg_page(file)
    if header.startswith(ASF) and ASF_FILE_PROPERTIES in header:
        properties = header[header.index(ASF_FILE_PROPERTIES) :]
        return _size_in_64_bits(properties[40:48])
    if header.startswith(b"FLV") and (found := re.search(rb"\0\x08filesize\0(.{8})", header, re.DOTALL)):
        (number,) = struct.unpack(">d", found[1])
        return int(number) if 0 < number < 2**62 else 0
    return 0


def _size_in_64_bits(field: bytes) -> int:
    size = int.from_bytes(field, "little")
    return size if size < 2**62 else 0  # the largest numbers stand for "unknown"


def _end_of_caf_data(header: bytes) -> int:
    start = 8  # of a chunk: a name of 4 bytes, a size of 8, and the body
    while start + 12 <= len(header):
        end = start + 12 + _size_in_64_bits(header[start + 4 : start + 12][::-1])
        if header[start : start + 4] == b"data":
            return end
        start = end
    return 0


def _end_of_matroska_segment(header: bytes) -> int:
    """The size's leading zeros tell its width, and a 1 ends them. All ones after that stand for "unknown"."""
    before, _, after = header.partition(MATROSKA_SEGMENT)
    if not after or after[0] == 0:
        return 0
    width = 9 - after[0].bit_length()
    all_ones = 2 ** (7 * width) - 1
    size = int.from_bytes(after[:width], "big") & all_ones
    return 0 if size == all_ones else len(before) + len(MATROSKA_SEGMENT) + width + size


def _end_of_last_ogg_page(file: BinaryIO) -> int:
    """A page has 27 bytes of header, of which the last counts the sizes that follow, and then its body."""
    offset = file.seek(max(file.seek(0, os.SEEK_END) - HEADER, 0))
    before, found, after = file.read().rpartition(b"OggS\0")
    if not found:
        return 0
    page = found + after
    count = int.from_bytes(page[26:27])
    return offset + len(before) + 27 + count + sum(page[27 : 27 + count])
