"""The bytes of files: protobuf schemas, framing, checksums, compression and text; and the system's calls.

Private: nothing in this package is part of the public interface.
"""
