"""Read a client's private key, and sign its assertions for `private_key_jwt` (RFC 7523, 2.2).

The key is entered and stored where a client secret would be, as a JWK. It is recognised by its
content, so no setting can make Trunkline send it to a provider as a secret.
"""

import base64
import hashlib
import json
import re
import time
from typing import Any

from trunkline.errors import Problem
from trunkline.vault import new_secret

METHOD = "private_key_jwt"
ASSERTION_SECONDS = 120
_PEM = re.compile(r"-----BEGIN ([A-Z ]+)-----(.*?)-----END", re.S)
_ALGORITHMS = {"P-256": "ES256", "P-384": "ES384", "P-521": "ES512", None: "RS256"}


def is_key(secret: str | None) -> bool:
    return secret is not None and ("-----BEGIN" in secret or '"kty"' in secret)


def as_jwk(typed: str) -> str:
    """Convert a private key, given as a JWK or PEM, to the JWK JSON that is stored.

    PEM is accepted without its line breaks, which a form may drop. If it includes a certificate,
    the JWK gets the thumbprint by which Entra finds the key.
    """
    from joserfc.errors import JoseError

    try:
        jwk = _from_pem(typed) if "-----BEGIN" in typed else json.loads(typed)
        if "d" not in jwk:
            raise ValueError
        assertion(stored := json.dumps(jwk, sort_keys=True), "check", "check")
    except (JoseError, KeyError, TypeError, ValueError):
        raise Problem(
            "That is not an RSA or EC private key, as a JWK or in PEM with no passphrase.",
            field="client_secret",
        ) from None
    return stored


def assertion(stored: str, client_id: str, audience: str) -> str:
    from joserfc import jwk, jwt

    key, now = json.loads(stored), int(time.time())
    algorithm = key.get("alg") or _ALGORITHMS[key.get("crv")]
    header = {"alg": algorithm} | {name: key[name] for name in ("kid", "x5t#S256") if name in key}
    claims = {"iss": client_id, "sub": client_id, "aud": audience, "jti": new_secret()}
    times = {"iat": now, "exp": now + ASSERTION_SECONDS}
    return jwt.encode(header, claims | times, jwk.import_key(key), algorithms=[algorithm])


def _from_pem(typed: str) -> dict[str, Any]:
    from cryptography.hazmat.primitives.asymmetric import ec, rsa
    from cryptography.hazmat.primitives.serialization import load_der_private_key
    from joserfc.jwk import ECKey, RSAKey

    blocks = {
        label.split()[-1]: base64.b64decode(body.replace("\\n", ""))
        for label, body in _PEM.findall(typed)
    }
    key = load_der_private_key(blocks["KEY"], None)
    jwk: dict[str, Any]
    if isinstance(key, rsa.RSAPrivateKey):
        jwk = dict(RSAKey.import_key(key).as_dict(private=True))
    elif isinstance(key, ec.EllipticCurvePrivateKey):
        jwk = dict(ECKey.import_key(key).as_dict(private=True))
    else:
        raise TypeError
    if certificate := blocks.get("CERTIFICATE"):
        thumbprint = base64.urlsafe_b64encode(hashlib.sha256(certificate).digest())
        jwk["x5t#S256"] = thumbprint.decode().rstrip("=")
    return jwk
