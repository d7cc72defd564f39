"""Runs the container of one of the chart's pods with podman, on the host's network, as a node would run it."""

import os

from deploy.check.programs import run
from stoker_cli.stack.part import Part
from tests.support.cluster import reaper

HUB_VARIABLES = ["HF_ENDPOINT", "HF_TOKEN", "HF_HUB_DISABLE_XET", "HF_HUB_DOWNLOAD_TIMEOUT", "HF_HUB_ETAG_TIMEOUT"]


class Container(Part):
    def __init__(self, images, pod, folder, secret, port):
        """`secret` holds the variables of the chart's Secret, and `port` stands in for the container's own."""
        (container,) = pod["containers"]
        self._podman = images.podman
        self.url = f"http://127.0.0.1:{port}"
        local = {"0.0.0.0": "127.0.0.1"} | {str(own["containerPort"]): str(port) for own in container.get("ports", [])}
        env = {name: os.environ[name] for name in HUB_VARIABLES if name in os.environ} | secret
        env |= {variable["name"]: local.get(variable["value"], variable["value"]) for variable in container["env"]}
        command = [
            *[*images.podman_run, "--name", container["name"], "--network", "host"],
            *_security_flags(pod, container),
            *_volume_flags(pod, container, folder / container["name"]),
            *[f"--env={name}" for name in env],
            container["image"],
            *[local.get(word, word) for word in container["command"]],
        ]
        super().__init__(
            container["name"], command, reaper(), folder / f"{container['name']}.log", env=os.environ | env
        )

    def remove(self):
        # Killing podman would leave the container running.
        run(*self._podman, "rm", "--force", "--ignore", "--time", "0", self.name)
        self.stop()


def _security_flags(pod, container):
    context = pod["securityContext"] | container["securityContext"]
    flags = [f"--user={context['runAsUser']}", f"--group-add={context['fsGroup']}"]
    flags += [f"--cap-drop={capability}" for capability in context["capabilities"]["drop"]]
    if not context["allowPrivilegeEscalation"]:
        flags.append("--security-opt=no-new-privileges")
    if context["readOnlyRootFilesystem"]:
        # Kubernetes adds no writable folders of its own, as podman would.
        flags += ["--read-only", "--read-only-tmpfs=false"]
    return flags


def _volume_flags(pod, container, folder):
    volumes = {volume["name"]: volume for volume in pod["volumes"]}
    for mount in container["volumeMounts"]:
        volume = volumes[mount["name"]]
        if mount["mountPath"] == "/dev/shm":
            yield "--shm-size=2g"
            continue
        # Pods that name one claim share its folder.
        claim = volume.get("persistentVolumeClaim")
        source = folder.with_name(claim["claimName"]) if claim else folder / volume["name"]
        source.mkdir(parents=True, exist_ok=True)
        os.chown(source, 0, pod["securityContext"]["fsGroup"])
        source.chmod(0o2770)
        yield f"--volume={source}:{mount['mountPath']}"
