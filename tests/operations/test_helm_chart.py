"""The chart passes `helm lint`, and Trunkline starts with the command and environment it renders.

No container runs. Each volume is a folder here, and the server binds a free port on loopback.
"""

import asyncio
import shutil
import subprocess
import sys
from pathlib import Path

import httpx2
import pytest
import yaml

from tests.fixtures.database import SECRET_KEY
from tests.support.ports import free_port

ROOT = Path(__file__).parents[2]
CHART, OWN_HELM = ROOT / "deploy/helm/trunkline", ROOT / "build/helm"
PUBLIC_URL = "https://trunkline.example.com"
PROGRAM = shutil.which("helm") or shutil.which(OWN_HELM / "bin/helm")
pytestmark = [pytest.mark.usefixtures("helm"), pytest.mark.timeout(300)]


@pytest.fixture
def helm():
    assert PROGRAM, "`make test` installs helm"


def run_helm(command, *settings):
    options = [word for setting in settings for word in ("--set", setting)]
    return subprocess.run([PROGRAM, command, CHART, *options], capture_output=True, text=True)


def rendered(*settings):
    done = run_helm("template", f"publicUrl={PUBLIC_URL}", *settings)
    assert done.returncode == 0, done.stderr
    return {each["kind"]: each for each in yaml.safe_load_all(done.stdout)}


@pytest.mark.parametrize("more", ["replicas=3", "secret.databaseUrl=", "ingress.enabled=true"])
def test_the_chart_passes_lint(more):
    done = run_helm("lint", f"publicUrl={PUBLIC_URL}", more)
    assert done.returncode == 0 and "WARNING" not in done.stdout, done.stdout


def test_values_that_cannot_work_are_refused():
    assert "publicUrl" in run_helm("template").stderr
    shared_file = run_helm(
        "template", f"publicUrl={PUBLIC_URL}", "secret.databaseUrl=", "replicas=2"
    )
    assert "PostgreSQL" in shared_file.stderr


def test_the_pod_is_unprivileged_and_probed():
    made = rendered("ingress.enabled=true")
    pod = made["Deployment"]["spec"]["template"]["spec"]
    user = pod["securityContext"]
    assert (
        user["runAsNonRoot"] and f"--uid {user['runAsUser']}" in (ROOT / "Dockerfile").read_text()
    )
    for container in pod["initContainers"] + pod["containers"]:
        assert container["securityContext"]["readOnlyRootFilesystem"] is True
    assert {"startupProbe", "readinessProbe", "livenessProbe"} <= pod["containers"][0].keys()
    assert made["Ingress"]["spec"]["rules"][0]["host"] == "trunkline.example.com"


async def test_trunkline_starts_as_rendered(database_kind, database_url, tmp_path):
    is_sqlite = database_kind == "sqlite"
    made = rendered("secret.metricsToken=metrics", *["secret.databaseUrl="] * is_sqlite)
    assert ("PersistentVolumeClaim" in made) == is_sqlite
    pod, root = made["Deployment"]["spec"]["template"]["spec"], tmp_path / "pod"
    [setup], [server] = pod["initContainers"], pod["containers"]
    mounts = {mount["name"]: root / mount["mountPath"][1:] for mount in server["volumeMounts"]}
    secrets = {"secret-key": SECRET_KEY, "database-url": database_url, "metrics": "scraper"}
    for name, folder in mounts.items():
        folder.mkdir(parents=True)
        for file, text in {"secrets": secrets, "setup": made["ConfigMap"]["data"]}.get(
            name, {}
        ).items():
            (folder / file).write_text(text + "\n")

    port = free_port()

    def start(container):
        def here(word):
            local = {"0.0.0.0": "127.0.0.1", "8400": str(port)}.get(word, word)
            return f"{root}{word}" if word.startswith("/") else local

        program, *arguments = map(here, container["command"])
        assert program == "trunkline"
        environment = {each["name"]: here(each["value"]) for each in container["env"]}
        return asyncio.create_subprocess_exec(
            *(sys.executable, "-c", "from trunkline.cli import main; main()", *arguments),
            env=environment | {"PYTHONPATH": str(ROOT / "src"), "TRUNKLINE_EMBEDDING_MODEL": "off"},
            cwd=root,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )

    applying = await start(setup)
    said, _ = await applying.communicate()
    assert applying.returncode == 0, said
    serving = await start(server)
    try:
        assert await serving.stdout.readline()  # it listens before it says anything
        address = f"http://127.0.0.1:{port}"
        async with httpx2.AsyncClient(base_url=address, trust_env=False, timeout=120) as http:
            assert (await http.get(server["readinessProbe"]["httpGet"]["path"])).status_code == 200
            metadata = await http.get("/.well-known/oauth-authorization-server")
            assert metadata.json()["issuer"] == PUBLIC_URL
            scraped = await http.get("/metrics", headers={"Authorization": "Bearer scraper"})
            assert scraped.status_code == 200
    finally:
        serving.terminate()
        await serving.communicate()
    assert set(root.iterdir()) == set(mounts.values())
    assert not (mounts["data"] / "secret.key").exists()
    assert (mounts["data"] / "trunkline.db").exists() == is_sqlite
