"""An export's header and receipts. Each commit has a receipt, which is written after its data and can be signed."""

import hashlib
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import msgspec

from spool.archive.manifest import HourText, Versioned
from spool.archive.tree import JOURNAL
from spool.errors import UsageError, explain
from spool.records.base import BoundedUint
from spool.text import UTF8_BOM

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

RECEIPT_NAME = re.compile(rf"{JOURNAL}/([^/]+)/[0-9]+/([0-9]{{6,15}})\.json")
#: The size limit for downloading a header or a receipt.
MAX_RECEIPT_BYTES = 1 << 16
_SIGNATURE_PREFIX = b"jobspool export receipt\n"

Hex = Annotated[str, msgspec.Meta(pattern=r"^[0-9a-f]{32,128}\Z")]


class Header(Versioned):
    """Describes a destination's export of one cluster. An export with a different header is refused."""

    origin: Hex
    layout: str
    selection: str


class Receipt(Versioned, omit_defaults=True):
    """States that the destination has all the files of one commit."""

    origin: Hex
    cluster: str
    commit: BoundedUint
    hour: HourText
    time: str
    #: The previous commit in the export's time range, or 0. The receiver uses it to detect a missing receipt.
    previous: BoundedUint
    manifest_sha256: Hex | None = None
    key: Hex | None = None
    signature: Hex | None = None
    #: The hash of the manifest in the sender's archive. Only the sender reads it, so it is not signed.
    source_sha256: Hex | None = None

    def signed_bytes(self) -> bytes:
        fields = (self.origin, self.cluster, self.commit, self.hour, self.time, self.previous, self.manifest_sha256)
        return _SIGNATURE_PREFIX + msgspec.json.encode((self.format, *fields))

    def sign(self, key: "Ed25519PrivateKey") -> None:
        self.key = key.public_key().public_bytes_raw().hex()
        self.signature = key.sign(self.signed_bytes()).hex()

    def is_signed_by(self, public_key: str) -> bool:
        from cryptography.exceptions import InvalidSignature
        from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

        try:
            key = Ed25519PublicKey.from_public_bytes(bytes.fromhex(public_key))
            key.verify(bytes.fromhex(self.signature or ""), self.signed_bytes())
        except (InvalidSignature, ValueError):
            return False
        return True


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def header_name(cluster: str) -> str:
    return f"{JOURNAL}/{cluster}/export.json"


def receipt_name(cluster: str, commit: int) -> str:
    return f"{JOURNAL}/{cluster}/{commit // 1000:03d}/{commit:06d}.json"


def _load_key(path: Path, private: bool) -> Any:
    """Load an Ed25519 key in PEM or OpenSSH format. Raises UsageError."""
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives import serialization
    from cryptography.hazmat.primitives.asymmetric import ed25519

    key: object = None
    try:
        data = path.read_bytes().removeprefix(UTF8_BOM).strip()
        if private:
            load = serialization.load_ssh_private_key if b"OPENSSH" in data else serialization.load_pem_private_key
            key = load(data + b"\n", None)
        else:
            key = (
                serialization.load_ssh_public_key(data)
                if data.startswith(b"ssh-")
                else serialization.load_pem_public_key(data)
            )
    except OSError as error:
        raise UsageError(explain(error)) from None
    except (ValueError, TypeError, UnsupportedAlgorithm):
        pass
    if not isinstance(key, ed25519.Ed25519PrivateKey if private else ed25519.Ed25519PublicKey):
        what = "private key without a passphrase" if private else "public key"
        raise UsageError(
            f"{path} is not an Ed25519 {what}. Create a key pair with: ssh-keygen -t ed25519 -N '' -f FILE"
        )
    return key


def private_key(path: Path) -> "Ed25519PrivateKey":
    key: Ed25519PrivateKey = _load_key(path, private=True)
    return key


def public_key(path: Path) -> str:
    return str(_load_key(path, private=False).public_bytes_raw().hex())
