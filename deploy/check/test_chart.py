"""The chart installs and upgrades on a real API server, whose `restricted` Pod Security level admits its pods.

Pod Security only warns about a Deployment, so real controllers make the pods, and it is those that are counted.
"""

import json
import secrets
from collections import Counter
from pathlib import Path

import pytest

from deploy.check.control_plane import ControlPlane
from deploy.check.programs import install_from_debian
from tests.support.cluster import ROOT
from tests.support.waiting import until

pytestmark = pytest.mark.timeout(600)

EVERY_OPTION = ["--values", Path(__file__).with_name("values.yaml")]
REQUIRED_ONLY = [
    "--set=settings.files_url=s3://bucket",
    "--set=settings.public_url=https://stoker.example",
    "--set=settings.models.chat.source=a/b",
]


@pytest.fixture(scope="module")
def plane(tmp_path_factory):
    install_from_debian("openssl")
    with ControlPlane(tmp_path_factory.mktemp("kubernetes")).running() as plane:
        runtime = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "handler": "nvidia"}
        plane.create(runtime | {"metadata": {"name": "nvidia"}}).check_returncode()
        plane.kubectl("create", "priorityclass", "serving", "--value", "1000")
        yield plane


@pytest.fixture
def namespace(plane):
    name = f"check-{secrets.token_hex(4)}"
    plane.kubectl("create", "namespace", name)
    levels = [f"pod-security.kubernetes.io/{mode}=restricted" for mode in ("enforce", "warn")]
    plane.kubectl("label", "namespace", name, *levels)
    until(lambda: plane.get(name, "serviceaccounts"))
    return name


def component(pod):
    return pod["metadata"]["labels"]["app.kubernetes.io/component"]


def install(plane, namespace, *flags):
    """Installs or upgrades, and returns helm's exit status and output."""
    helm = plane.start_helm(
        "upgrade", "--install", "s", ROOT / "deploy/helm/stoker", "--namespace", namespace, "--timeout", "90s", *flags
    )

    def finished():
        # With no node to run it, the migration's pod is reported as done once it has been admitted.
        for pod in plane.get(namespace, "pods"):
            if component(pod) == "migrate" and pod["status"]["phase"] == "Pending":
                patch = ["--subresource", "status", "--patch", json.dumps({"status": {"phase": "Succeeded"}})]
                plane.kubectl("patch", "pod", pod["metadata"]["name"], "--namespace", namespace, *patch)
        return helm.poll() is not None

    until(finished, 150)
    return helm.returncode, helm.communicate()[0]


def refusals(plane, namespace):
    return [event["message"] for event in plane.get(namespace, "events") if event["reason"] == "FailedCreate"]


def admitted(plane, namespace):
    return Counter(component(pod) for pod in plane.get(namespace, "pods") if component(pod) != "migrate")


def assert_admitted(plane, namespace, *flags, pods):
    status, output = install(plane, namespace, *flags)
    assert status == 0, (output, refusals(plane, namespace))
    assert "warning" not in output.lower()
    until(lambda: admitted(plane, namespace) == pods or refusals(plane, namespace), 60)
    assert refusals(plane, namespace) == []


def test_the_defaults_are_admitted_and_upgrade(plane, namespace):
    assert_admitted(plane, namespace, *REQUIRED_ONLY, pods={"api": 2, "s-worker-chat": 1})
    assert_admitted(plane, namespace, *REQUIRED_ONLY, "--set=api.replicas=3", pods={"api": 3, "s-worker-chat": 1})


def test_every_option_is_admitted(plane, namespace):
    assert_admitted(plane, namespace, *EVERY_OPTION, pods={"api": 2, "s-worker-chat": 1, "s-worker-my-ears-v2": 1})
    stored = plane.get(namespace, "ingresses,servicemonitors,scaledobjects,triggerauthentications")
    kinds = Counter(found["kind"] for found in stored)
    assert kinds == {"Ingress": 1, "ServiceMonitor": 1, "ScaledObject": 2, "TriggerAuthentication": 1}

    def covered():
        budgets = plane.get(namespace, "poddisruptionbudgets")
        return {budget["metadata"]["name"]: budget["status"]["expectedPods"] for budget in budgets}

    until(lambda: covered() == {"s-api": 2, "s-worker-chat": 1})
    selector = plane.get(namespace, "servicemonitors")[0]["spec"]["selector"]["matchLabels"]
    assert selector.items() <= plane.get(namespace, "services")[0]["metadata"]["labels"].items()


def test_pods_with_no_seccomp_profile_are_refused(plane, namespace):
    status, output = install(
        plane, namespace, *REQUIRED_ONLY, "--no-hooks", "--set=podSecurityContext.seccompProfile=null"
    )
    assert status == 0, output
    for message in until(lambda: refusals(plane, namespace)):
        assert 'violates PodSecurity "restricted:latest": seccompProfile' in message
    assert plane.get(namespace, "pods") == []


@pytest.mark.parametrize(
    ("group", "kind"), [("keda.sh/v1alpha1", "ScaledObject"), ("monitoring.coreos.com/v1", "ServiceMonitor")]
)
def test_a_custom_resource_with_an_unknown_field_is_refused(plane, namespace, group, kind):
    metadata = {"name": "wrong", "namespace": namespace}
    created = plane.create({"apiVersion": group, "kind": kind, "metadata": metadata, "spec": {"misspelt": 1}})
    assert 'unknown field "spec.misspelt"' in created.stderr
