"""Decoding text files."""

import pytest

from spool.text import TextEncodingError, decode_file, first_invalid_byte


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_is_utf8_or_has_a_byte_order_mark(encoding):
    assert decode_file("name = é\r\n".encode(encoding)) == "name = é\n"


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_a_config_in_utf16_without_a_bom_is_rejected_with_the_cause(jobspool, encoding):
    jobspool.config.write_bytes('cluster = "lab"\n'.encode(encoding))
    message = jobspool("status", code=2).stderr
    assert jobspool.config.name in message and "UTF-16 text without a byte order mark" in message


@pytest.mark.parametrize(("command", "code"), [(["lifecycle"], 3), (["hardware"], 3), (["queue", "--elements"], 1)])
def test_an_input_file_in_utf16_without_a_bom_is_rejected_with_the_cause(jobspool, tmp_path, command, code):
    path = tmp_path / "input.txt"
    path.write_bytes("1750000000 A SUBMIT 1.0 - - 1\n".encode("utf-16-le"))
    message = jobspool(*command, path, code=code).stderr
    assert path.name in message and "UTF-16 text without a byte order mark" in message


def test_truncated_utf16_is_rejected():
    with pytest.raises(TextEncodingError, match="UTF-16 text is invalid"):
        decode_file("name".encode("utf-16")[:-1])


def test_the_first_invalid_byte_is_found():
    assert first_invalid_byte("é".encode()) is None
    assert first_invalid_byte(b"ab\xff\xff") == 2
