"""Finding secrets in a config, and the files with secrets that it names.

No key is meant to hold a secret, because users must be able to read the config. But one can be put into a URL, into a
sampler plugin's own keys, or in place of a variable's name.
"""

import re
from collections.abc import Iterator

from msgspec import Struct, structs

from collector.config.schema import Config

_SECRET_WORD = r"(?:password|passwd|passphrase|secret|token|community|(?:api|access)_?key)"
_SECRET_KEY = re.compile(rf"{_SECRET_WORD}\Z", re.IGNORECASE)
_SECRET_VALUE = re.compile(
    r"://[^/@]*:[^@]*@"  # a URL with a password
    r"|\As3://[^/]*@"  # or with an access key
    r"|://hooks\.slack\.com/|://.*/(?:web)?hooks/.*\w{20}"  # a chat server's webhook
    rf"|(?:{_SECRET_WORD}|\bpass)=",  # a URL's query, or rclone's options
    re.IGNORECASE,
)
_VARIABLE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_SECRET_FILE_KEY = re.compile(rf"ssh_key|rclone_config|pseudonymize|sign|\w*(?:{_SECRET_WORD}|key|url|webhook)_file")


def keys_with_secrets(config: Config) -> list[str]:
    """Return the dotted names of the keys whose values look like secrets."""
    return list(dict.fromkeys(".".join(key) for key, value in _texts(config, ()) if _is_secret(key, value)))


def secret_files(config: Config) -> dict[str, str]:
    """Return the paths of the files that hold secrets, by the dotted names of their keys."""
    files = {".".join(key): value for key, value in _texts(config, ()) if _SECRET_FILE_KEY.fullmatch(key[-1])}
    for name, publisher in config.publishers.items():
        if publisher.cert_file and not publisher.key_file:  # the private key is then in the certificate's file
            files[f"publishers.{name}.cert_file"] = publisher.cert_file
    return files


def _is_secret(key: tuple[str, ...], value: str) -> bool:
    if key[-1] in ("password_env", "api_key_env"):
        return not _VARIABLE_NAME.fullmatch(value)
    is_plugin_key = key[0] == "samplers"
    return bool(_SECRET_VALUE.search(value) or (is_plugin_key and _SECRET_KEY.search(key[-1])))


def _texts(value: object, key: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], str]]:
    """Yield each text in a part of the config that is not empty, with the parts of its key."""
    if isinstance(value, Struct):
        value = structs.asdict(value)
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _texts(item, (*key, name))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _texts(item, key)
    elif isinstance(value, str) and value:
        yield key, value
