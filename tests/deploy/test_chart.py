"""What the chart's options render to. `make deploy-check` gives the same values to a real API server."""

import functools
import subprocess

import pytest
import yaml

from stoker_workers.conda import installed
from tests.support.cluster import ROOT

pytestmark = pytest.mark.slow

EVERY_OPTION = f"--values={ROOT}/deploy/check/values.yaml"
REQUIRED_ONLY = "--set=settings.files_url=s3://b,settings.public_url=https://a.example,settings.models.chat.source=a/b"


@functools.cache
def render(*flags):
    command = [installed("kubernetes-helm", 4) / "helm", "template", "s", ROOT / "deploy/helm/stoker", *flags]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return {(found["kind"], found["metadata"]["name"]): found for found in yaml.safe_load_all(done.stdout) if found}


def templates(*flags):
    objects = render(*flags).items()
    return {name: found["spec"]["template"] for (kind, name), found in objects if kind in ("Deployment", "Job")}


def pods(*flags):
    return {name: template["spec"] for name, template in templates(*flags).items()}


def mounted(pod):
    """Each mount's volume, by its path."""
    volumes = {volume["name"]: volume for volume in pod["volumes"]}
    return {mount["mountPath"]: volumes[mount["name"]] for mount in pod["containers"][0]["volumeMounts"]}


def test_the_defaults_need_no_operator_and_give_every_pod_a_seccomp_profile_and_requests():
    assert {kind for kind, _ in render(REQUIRED_ONLY)} == {"Deployment", "Job", "Service", "PodDisruptionBudget"}
    assert pods(REQUIRED_ONLY).keys() == {"s-api", "s-migrate", "s-worker-chat"}
    for pod in pods(REQUIRED_ONLY).values():
        assert pod["securityContext"]["seccompProfile"] == {"type": "RuntimeDefault"}
        assert pod["containers"][0]["resources"]["requests"].keys() == {"cpu", "memory"}
        assert "serviceAccountName" not in pod


def test_selectors_stay_as_released_since_an_upgrade_cannot_change_them():
    objects = render(EVERY_OPTION, r"--set=api.podLabels.app\.kubernetes\.io/component=other")
    for name, component in {"s-api": "api", "s-worker-chat": "s-worker-chat"}.items():
        labels = {"app.kubernetes.io/instance": "s", "app.kubernetes.io/component": component}
        spec = objects["Deployment", name]["spec"]
        assert spec["selector"] == objects["PodDisruptionBudget", name]["spec"]["selector"] == {"matchLabels": labels}
        assert labels.items() <= spec["template"]["metadata"]["labels"].items()


def test_a_limit_or_a_request_turns_off_the_default_request():
    chosen = "--set=workers.resources.limits.memory=2Gi,workers.resources.requests.cpu=100m"
    resources = pods(REQUIRED_ONLY, chosen)["s-worker-chat"]["containers"][0]["resources"]
    assert resources == {"limits": {"memory": "2Gi", "nvidia.com/gpu": 1}, "requests": {"cpu": "100m"}}


def test_a_pool_replaces_the_workers_values_for_itself_alone():
    chat, ears = map(pods(EVERY_OPTION).get, ("s-worker-chat", "s-worker-my-ears-v2"))
    assert (chat["runtimeClassName"], list(chat["affinity"])) == ("nvidia", ["nodeAffinity"])
    assert not ears.keys() & {"runtimeClassName", "affinity"}
    assert chat["containers"][0]["resources"]["limits"] == {"nvidia.com/gpu": 2}
    assert ears["containers"][0]["resources"] == {"limits": {"memory": "2Gi"}, "requests": {"cpu": 1}}
    assert ("PodDisruptionBudget", "s-worker-my-ears-v2") not in render(EVERY_OPTION)


def test_a_worker_has_shared_memory_and_writable_caches_beside_extra_volumes():
    volumes = mounted(pods(EVERY_OPTION)["s-worker-chat"])
    assert volumes.keys() == {"/dev/shm", "/data/cache", "/tmp", "/adapters"}
    assert volumes["/dev/shm"]["emptyDir"] == {"medium": "Memory", "sizeLimit": "8Gi"}
    assert volumes["/data/cache"]["persistentVolumeClaim"] == {"claimName": "weights"}
    assert mounted(pods(REQUIRED_ONLY)["s-worker-chat"])["/dev/shm"]["emptyDir"] == {"medium": "Memory"}


def test_the_migration_is_set_up_as_the_api_is_but_is_not_behind_its_service():
    api, migrate = map(templates(EVERY_OPTION).get, ("s-api", "s-migrate"))
    assert mounted(migrate["spec"]).keys() == mounted(api["spec"]).keys() == {"/tmp", "/etc/authority"}
    assert migrate["spec"]["nodeSelector"] == api["spec"]["nodeSelector"] == {"pool": "general"}
    assert migrate["spec"]["containers"][0]["env"][-1]["name"] == "PGSSLROOTCERT"
    assert [pod["metadata"]["annotations"]["mesh.example/inject"] for pod in (api, migrate)] == ["true", "false"]
    assert migrate["metadata"]["labels"] == {
        "app.kubernetes.io/instance": "s",
        "app.kubernetes.io/component": "migrate",
    }


def test_every_pod_has_the_pull_secrets_and_an_account_that_exists_when_it_starts():
    assert [pod["imagePullSecrets"] for pod in pods(EVERY_OPTION).values()] == [[{"name": "registry"}]] * 4
    accounts = {name: pod.get("serviceAccountName") for name, pod in pods(EVERY_OPTION).items()}
    assert accounts == {"s-api": "s", "s-worker-chat": "s", "s-worker-my-ears-v2": "s", "s-migrate": None}
    assert "iam.gke.io/gcp-service-account" in render(EVERY_OPTION)["ServiceAccount", "s"]["metadata"]["annotations"]
    existing = pods(REQUIRED_ONLY, "--set=serviceAccount.name=mine")
    assert {pod["serviceAccountName"] for pod in existing.values()} == {"mine"}


def test_the_ingress_and_the_monitor_reach_the_api():
    objects = render(EVERY_OPTION)
    ingress, monitor = objects["Ingress", "s-api"]["spec"], objects["ServiceMonitor", "s-api"]["spec"]
    service = objects["Service", "s-api"]
    port = service["spec"]["ports"][0]["name"]
    (rule,), (endpoint,) = ingress["rules"], monitor["endpoints"]
    assert [rule["host"]] == ingress["tls"][0]["hosts"] == ["stoker.example"]
    assert rule["http"]["paths"][0]["backend"]["service"] == {"name": "s-api", "port": {"name": port}}
    assert (monitor["selector"]["matchLabels"], endpoint["port"]) == (service["metadata"]["labels"], port)
    assert endpoint["authorization"]["credentials"] == {"name": "stoker-metrics", "key": "key"}


def test_a_disruption_budget_has_one_bound():
    spec = render(EVERY_OPTION)["PodDisruptionBudget", "s-api"]["spec"]
    assert (spec["minAvailable"], "maxUnavailable" in spec) == (1, False)
    assert ("PodDisruptionBudget", "s-api") not in render(REQUIRED_ONLY, "--set=api.disruptionBudget=null")
