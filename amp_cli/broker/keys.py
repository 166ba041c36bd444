"""Making keys and tokens, and hashing what must not be stored as it is."""

import hashlib
import secrets
import string

from amp_cli.secrets import TOKEN_LENGTH

_TOKEN_ALPHABET = string.ascii_letters + string.digits
_SCRYPT_COST = (2**14, 8, 5)  # n, r, p: 16 MiB a hash


def new_join_token() -> str:
    """Return 22 random letters and digits."""
    return "".join(secrets.choice(_TOKEN_ALPHABET) for _ in range(TOKEN_LENGTH))


def new_session_token() -> str:
    """Return a bearer token for one login."""
    return f"ams_{secrets.token_hex(32)}"


def digest(secret: str) -> str:
    """Hash a key or a session token. They are random, so a fast hash is enough."""
    return hashlib.sha256(secret.encode()).hexdigest()


def hash_password(password: str) -> str:
    """Hash a password, keeping the cost beside it so that the cost can rise later."""
    n, r, p = _SCRYPT_COST
    salt = secrets.token_hex(16)
    return f"scrypt${n}${r}${p}${salt}${_scrypt(password, salt, n, r, p)}"


def password_matches(password: str, password_hash: str | None) -> bool:
    """Check a password. With no hash it takes as long, so timing does not reveal who exists."""
    if password_hash is None:
        hash_password(password)
        return False
    _, n, r, p, salt, expected = password_hash.split("$")
    return secrets.compare_digest(_scrypt(password, salt, int(n), int(r), int(p)), expected)


def _scrypt(password: str, salt: str, n: int, r: int, p: int) -> str:
    return hashlib.scrypt(password.encode(), salt=salt.encode(), n=n, r=r, p=p, dklen=32).hex()
