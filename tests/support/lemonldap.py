"""Debian's LemonLDAP::NG portal as an OpenID Connect provider, with its demonstration accounts."""

import json
import shutil
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

from joserfc.jwk import RSAKey

from tests.support.needs import require
from tests.support.node import is_listening
from tests.support.ports import free_port

PORTAL = Path("/usr/share/lemonldap-ng/portal")
CLIENT = {"client_id": "trunkline", "client_secret": "a-secret-for-tests"}
APP = """
use Lemonldap::NG::Portal::Main;
use Plack::Builder;
builder {
    enable 'Static', path => qr{^/static/}, root => '%s/htdocs';
    Lemonldap::NG::Portal::Main->run({});
}
"""


@contextmanager
def portal(folder, redirect_uri):
    """Yields the issuer."""
    require("lemonldap")
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    (folder / "lmConf-1.json").write_text(json.dumps(_configuration(folder, url, redirect_uri)))
    (folder / "app.psgi").write_text(APP % PORTAL)
    (folder / "llng.ini").write_text(
        f"[all]\nlogger = Lemonldap::NG::Common::Logger::Std\nlogLevel = notice\n"
        f"[configuration]\ntype = File\ndirName = {folder}\n"
        f"[portal]\ntemplateDir = {PORTAL}/templates\nstaticPrefix = /static\nlanguages = en\n"
    )
    command = [shutil.which("plackup"), "-E", "deployment", "--listen", f"127.0.0.1:{port}"]
    with (folder / "log").open("w") as log:
        process = subprocess.Popen(
            [*command, folder / "app.psgi"],
            env={"LLNG_DEFAULTCONFFILE": str(folder / "llng.ini")},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
        )
    try:
        deadline = time.monotonic() + 120
        while not is_listening(port):
            is_starting = process.poll() is None and time.monotonic() < deadline
            assert is_starting, (folder / "log").read_text()
            time.sleep(0.1)
        yield url
    finally:
        process.kill()
        process.wait()


def _configuration(folder, url, redirect_uri):
    key, stores = RSAKey.generate_key(2048), {}
    for name in ("global", "persistent", "oidc"):
        (folder / name).mkdir()
        stores[f"{name}Storage"] = "Apache::Session::File"
        stores[f"{name}StorageOptions"] = {
            "Directory": str(folder / name),
            "LockDirectory": str(folder),
            "generateModule": "Lemonldap::NG::Common::Apache::Session::Generate::SHA256",
        }
    client = {
        "ClientID": CLIENT["client_id"],
        "ClientSecret": CLIENT["client_secret"],
        "RedirectUris": redirect_uri,
        "IDTokenSignAlg": "RS256",
        "BypassConsent": 1,
    }
    return stores | {
        "cfgNum": 1,
        "cfgDate": 1,
        "locationRules": {},
        "portal": f"{url}/",
        "domain": "127.0.0.1",
        "key": "for tests only",
        "authentication": "Demo",
        "userDB": "Same",
        "passwordDB": "Null",
        "registerDB": "Null",
        "localSessionStorage": "",
        "whatToTrace": "uid",
        "issuerDBOpenIDConnectActivation": 1,
        "oidcServiceMetaDataIssuer": url,
        "oidcServicePrivateKeySig": key.as_pem(private=True).decode(),
        "oidcServicePublicKeySig": key.as_pem(private=False).decode(),
        "oidcServiceKeyIdSig": "one",
        "oidcRPMetaDataExportedVars": {"t": {"email": "mail", "name": "cn", "groups": "groups"}},
        "oidcRPMetaDataOptionsExtraClaims": {"t": {"profile": "name groups"}},
        "oidcRPMetaDataOptions": {"t": {f"oidcRPMetaDataOptions{k}": v for k, v in client.items()}},
    }
