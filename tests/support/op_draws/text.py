"""Draws for the ops on strings. Their text has NUL bytes, invalid UTF-8 and empty strings."""

import base64
import gzip
import math
import struct
import zlib

import numpy as np

from support.op_draws.dice import INDICES, INTS, PRECISE, Fixed, draws

PIECES = [b"a", b"b", b"ab", b"Z", b" ", b"  ", b",", b"\t", b"\n", b"\0", b"\xff", b"\x80", b"\xe2\x82", b'"', b"\\"]
PIECES += [text.encode() for text in ("é", "ß", "Σ", "€", "😀", "İ", "12")]


def string(d, pieces=PIECES, most=6):
    return b"".join(d.pick(*pieces) for _ in range(d.pick(0, d.int(0, most), d.int(0, most), most)))


def array_of(shape, make):
    return np.fromiter((make() for _ in range(math.prod(shape))), object).reshape(shape)


def strings(d, shape=None, **options):
    return array_of(d.shape(0, 2, empty=0.08) if shape is None else shape, lambda: string(d, **options))


def scalar(text):
    return np.array(text, object)


def splits(d, count, dtype="int64", rows=None):
    rows = d.int(1, 5) if rows is None else rows
    return np.array([0, *sorted(d.ints(rows - 1, 0, count)), count], dtype)


@draws("StringLength StringStrip StringLower StringUpper EncodeBase64")
def each_string(d):
    options = {
        "StringLength": {"unit": d.pick("BYTE", "UTF8_CHAR")},
        "StringStrip": {},
        "EncodeBase64": {"pad": d.flag()},
    }
    return strings(d), options.get(d.op, {"encoding": d.pick("", "utf-8")})


@draws("DecodeBase64")
def decode_base64(d):
    def encoded():
        text = base64.urlsafe_b64encode(string(d))
        return d.pick(text, text.rstrip(b"=")) + (d.pick(b"+", b"A", b"=") if d.flag(0.05) else b"")

    return array_of(d.shape(0, 1), encoded), {}


@draws("StringToHashBucket StringToHashBucketFast StringToHashBucketStrong")
def buckets(d):
    key = {"key": [d.int(0, 2**62), -d.int(0, 2**62)]} if "Strong" in d.op else {}
    return strings(d, most=d.pick(6, 30, 150)), {"num_buckets": d.pick(1, 1000, 2**63 - 1), **key}


@draws("Fingerprint")
def fingerprint(d):
    shape = d.shape(1, 3)
    return strings(d, shape) if d.flag() else d.tensor(shape, *PRECISE, *INTS), Fixed(scalar(b"farmhash64")), {}


@draws("StringJoin")
def join(d):
    shape = d.shape(0, 2)
    return [strings(d, d.pick(shape, shape, [])) for _ in range(d.int(1, 3))], {"separator": d.pick("", ",", "é\0")}


@draws("ReduceJoin")
def reduce_join(d):
    x = strings(d, d.shape(1, 3))
    axes = d.rng.permutation(x.ndim)[: d.int(0, x.ndim)] - x.ndim * d.flag()
    return x, d.fixed(axes), {"keep_dims": d.flag(), "separator": d.pick("", "-")}


@draws("UnsortedSegmentJoin")
def segment_join(d):
    x, count = strings(d, d.shape(1, 3, empty=0)), d.int(1, 4)
    return x, d.indices(x.shape[: d.int(1, x.ndim)], count), d.fixed(count), {"separator": d.pick("", "-")}


@draws("StringSplit StringSplitV2")
def split(d):
    options = {"skip_empty": d.flag()} if d.op == "StringSplit" else {"maxsplit": d.int(-1, 2)}
    return strings(d, d.shape(1, 1), most=9), Fixed(scalar(d.pick(b"", b" ", b"ab", b", ", b"\0"))), options


@draws("StringNGrams")
def ngrams(d):
    tokens, pad_width = strings(d, [d.int(0, 9)], most=2), d.int(-1, 3)
    options = {"separator": d.pick(" ", ""), "ngram_widths": d.ints(d.int(1, 3), 1, 5), "pad_width": pad_width}
    options |= {"left_pad": "<", "right_pad": ">>", "preserve_short_sequences": d.flag()}
    return tokens, splits(d, len(tokens), d.pick(*INDICES)), options


@draws("Substr")
def substr(d):
    x, unit = strings(d, d.pick([], [3], [2, 3]), most=8) + b"xy", d.pick("BYTE", "UTF8_CHAR")
    shape, dtype = d.pick((), np.shape(x), np.shape(x)[-1:]), d.pick(*INDICES)
    bounds = d.tensor(shape, dtype, low=-2, high=d.pick(2, 2, 4)), d.tensor(shape, dtype, low=-1, high=6)
    return np.asarray(x, object), *bounds, {"unit": unit}


PATTERNS = [
    r"[,\"\\a-b]",
    r"[\t^Z]+",
    r"\w",
    r"\\+",
    "a+",
    "",
    "b*",
    r"\s+",
    r"(a)|(b)",
    r"\pL",
    r"^.",
    ".$",
    r"[^a-z]*",
    r"(?i)z|é",
    r"\b",
    r"(?s).*",
    r"\C",
    "a*?",
]


@draws("RegexFullMatch StaticRegexFullMatch RegexReplace StaticRegexReplace")
def regex(d):
    given = {"pattern": d.pick("(", r"\1", "(?=a)") if d.flag(0.05) else d.pick(*PATTERNS)}
    options = {}
    if "Replace" in d.op:
        given["rewrite"] = d.pick("", "-", r"<\0>", r"\1\2", r"\\", r"x\ny", "$1")
        options = {"replace_global": d.flag(0.7)}
    x = strings(d, most=d.pick(2, 6))
    return (
        (x, given | options) if "Static" in d.op else (x, *(scalar(text.encode()) for text in given.values()), options)
    )


WHOLE = [b"0", b"12", b"-7", b"+3", b" 5 ", b"007", b"2147483647", b"4294967295", b"9223372036854775807"]
REAL = [b"1.5", b"-0", b".5e-3", b"1e39", b"inf", b"-Infinity", b"nan", b"0x1.8p1", b"16777217.0000000001", b"5."]
NO_NUMBER = [b"", b"1_0", b"1\0", b"1e", b"- 1", b"1,5", "\u0661".encode()]


def number(d, dtype):
    return d.pick(*NO_NUMBER) if d.flag(0.02) else d.pick(*WHOLE[: d.pick(2, 6, 9)], *REAL * (dtype.kind == "f"))


@draws("StringToNumber")
def to_number(d):
    dtype = np.dtype(d.pick(*PRECISE, *INDICES, "uint32", "uint64"))
    return array_of(d.shape(0, 1), lambda: number(d, dtype)), {"out_type": dtype}


@draws("AsString")
def as_string(d):
    x = d.tensor(d.shape(0, 2), *PRECISE, "float16", "complex64", "bool", *INTS, low=-100, high=100, special=True)
    options = {"width": d.pick(-1, 9), "fill": d.pick("", "0", "-", "+", " ", "#")}
    if x.dtype.kind in "fc":
        options |= {"precision": d.int(-1, 9), d.pick("scientific", "shortest"): d.flag()}
    return strings(d) if d.flag(0.1) else x, options


@draws("StringFormat")
def string_format(d):
    shapes = [d.shape(0, 3, empty=0) for _ in range(d.int(1, 2))]
    tensors = [strings(d, s) if d.flag(0.3) else d.tensor(s, *PRECISE, "int64", "bool", special=True) for s in shapes]
    return tensors, {"template": "é %d " + "{}; " * len(tensors), "placeholder": "{}", "summarize": d.pick(-1, 1, 3)}


@draws("UnicodeDecode UnicodeDecodeWithOffsets UnicodeTranscode")
def decode_unicode(d):
    options = {
        "input_encoding": d.pick("UTF-8", "UTF-8", "UTF-16-BE", "UTF-16-LE", "UTF-32-BE", "ISO-8859-1", "US-ASCII"),
        "errors": d.pick("replace", "replace", "ignore", "strict"),
        "replacement_char": d.pick(65533, 63),
        "replace_control_characters": d.flag(),
    }
    if d.op == "UnicodeTranscode":
        return strings(d), options | {"output_encoding": d.pick("UTF-8", "UTF-16-BE", "UTF-32-BE")}
    return strings(d, d.shape(1, 1)), options | {"Tsplits": np.dtype(d.pick(*INDICES))}


POINTS = [0, 65, 0xE9, 0x3A3, 0x416, 0x5D0, 0x300, 0x378, 0x4E2D, 0x3042, 0xFFFE, 0x1F600, 0xD800, 0x110000, -1]


@draws("UnicodeEncode UnicodeScript")
def encode_unicode(d):
    points = d.rng.choice(POINTS, d.int(0, 9)).astype(np.int32)
    options = {"errors": d.pick("replace", "ignore", "strict"), "output_encoding": d.pick("UTF-8", "UTF-16-BE")}
    return (points, {}) if d.op == "UnicodeScript" else (points, splits(d, len(points), d.pick(*INDICES)), options)


@draws("DecodeCSV")
def decode_csv(d):
    dtypes = [np.dtype(d.pick(*PRECISE, *INDICES, object)) for _ in range(d.int(1, 4))]
    delimiter = d.pick(",", ";", "\t")

    def field(dtype):
        text = d.pick(b"", b"NA") if d.flag(0.2) else string(d) if dtype.kind == "O" else number(d, dtype)
        return b'"%s"' % text.replace(b'"', b'""') if d.flag(0.9 if dtype.kind == "O" else 0.1) else text

    records = array_of(d.pick([], [0], [3], [2, 1]), lambda: delimiter.encode().join(map(field, dtypes)))
    selected = [column for column in range(len(dtypes)) if d.flag(0.4)]
    wanted = [dtypes[column] for column in selected] or dtypes
    defaults = [np.array([b"none" if dtype.kind == "O" else 9] * d.flag(0.9), dtype) for dtype in wanted]
    options = {"field_delim": delimiter, "use_quote_delim": d.flag(0.9), "na_value": "NA", "select_cols": selected}
    return records, defaults, options


@draws("DecodeRaw DecodePaddedRaw")
def decode_raw(d):
    dtype, size = np.dtype(d.pick("uint8", "int16", "int32", "int64", "float16", *PRECISE)), d.pick(8, 16, 0, 3)
    is_padded = d.op == "DecodePaddedRaw"
    x = array_of(d.shape(0, 2), lambda: d.rng.bytes(d.int(0, 12) if is_padded else size))
    return x, *[d.fixed(size)] * is_padded, {"out_type": dtype, "little_endian": d.flag()}


@draws("DecodeCompressed")
def decode_compressed(d):
    method, compress = d.pick(("", bytes), ("ZLIB", zlib.compress), ("GZIP", gzip.compress))
    return array_of(d.shape(0, 1), lambda: compress(string(d)) if d.flag(0.98) else b"junk!"), {
        "compression_type": method
    }


@draws("SerializeTensor")
def serialize_tensor(d):
    return strings(d) if d.flag(0.3) else d.tensor(d.shape(), *PRECISE, *INDICES, "bool", "complex64"), {}


@draws("DecodeWav")
def decode_wav(d):
    channels, extra = d.int(1, 3), d.pick(b"", b"LIST\4\0\0\0INFO")
    samples = d.rng.bytes(2 * channels * d.int(1, 9))
    header = struct.pack("<4sIHHIIHH", b"fmt ", 16, 1, channels, 8000, 16000 * channels, 2 * channels, 16)
    body = b"WAVE" + header + extra + b"data" + struct.pack("<I", len(samples)) + samples
    file = (b"RIFF" + struct.pack("<I", len(body)) + body)[: d.int(0, 45) if d.flag(0.15) else None]
    return scalar(file), {"desired_channels": d.pick(-1, 1, 4), "desired_samples": d.pick(-1, 5)}


@draws("EncodeWav")
def encode_wav(d):
    return d.tensor([d.int(1, 9), d.int(1, 3)], low=-1.2, high=1.2), np.int32(16000), {}
