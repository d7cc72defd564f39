"""Builds deploy/Dockerfile with buildah, on a base made from Debian's packages, so that no registry is needed."""

import json
import os
import ssl
import subprocess
import sys
from pathlib import Path

from deploy.check.programs import install_from_debian, run
from tests.support.cluster import ROOT

BASE = "localhost/stoker-base"
# The release whose Python is 3.11.
SUITE = "bookworm"
# What the default base has, and so no compiler: the Dockerfile must bring its own.
PACKAGES = ["ca-certificates", "netbase", "tzdata", "python3-pip", "python-is-python3", "libpython3-dev"]
# buildah and podman pass the proxy variables on by themselves.
INDEX_VARIABLES = ["PIP_INDEX_URL", "PIP_DEFAULT_TIMEOUT", "UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_HTTP_TIMEOUT"]
CERTIFICATE_VARIABLES = ["SSL_CERT_FILE", "PIP_CERT", "REQUESTS_CA_BUNDLE"]
CERTIFICATES = "/etc/ssl/host-certificates.crt"


class Images:
    """An image store in one folder, apart from the machine's own."""

    def __init__(self, folder):
        assert os.geteuid() == 0, "Building the images needs root."
        # runc, since crun does not start on a host that mounts both versions of cgroups.
        install_from_debian("buildah", "podman", "runc", "mmdebstrap")
        self._folder = folder
        folder.mkdir(parents=True, exist_ok=True)
        store = ["--root", folder / "store", "--runroot", folder / "run", "--storage-driver", "overlay"]
        self.buildah = ["buildah", *store]
        self.podman = ["podman", *store, "--tmpdir", folder / "podman", "--runtime", "runc"]
        self.podman += ["--events-backend", "none", "--cgroup-manager", "cgroupfs"]
        # podman's own limits are so high that a root without CAP_SYS_RESOURCE cannot set them.
        limits = ["--ulimit", "nofile=4096", "--ulimit", "nproc=4096"]
        self.podman_run = [*self.podman, "run", "--rm", "--pull", "never", *limits]

    def build(self, name, target, **arguments):
        arguments |= {"BASE": BASE, "UV_NO_CACHE": "0"}
        uv_cache = Path(run(sys.executable, "-m", "uv", "cache", "dir"))
        uv_cache.mkdir(parents=True, exist_ok=True)
        run(
            *["nice", "-n", "15", *self.buildah, "build", "--layers", "--pull-never", "--network", "host"],
            *["--file", ROOT / "deploy/Dockerfile", "--target", target, "--tag", name, "--runtime", "runc"],
            *[f"--build-arg={key}={value}" for key, value in arguments.items()],
            *["--volume", f"{uv_cache}:/root/.cache/uv", ROOT],
        )
        return name

    def run(self, image, *command, flags=()):
        return run(*self.podman_run, "--network", "none", *flags, image, *command)

    def environment(self, image):
        config = json.loads(run(*self.buildah, "inspect", "--type", "image", image))["OCIv1"]["config"]
        return dict(variable.split("=", 1) for variable in config["Env"])

    def remove(self):
        run(*self.buildah, "rm", "--all")
        # The overlay driver leaves its folder mounted on itself.
        subprocess.run(["umount", self._folder / "store/overlay"], capture_output=True)
        run("rm", "-rf", "--one-file-system", self._folder)

    def bootstrap(self):
        """Makes the base, unless the store has it."""
        if BASE in run(*self.buildah, "images", "--format", "{{.Name}}").split():
            return
        archive = self._folder / "base.tar"
        packages = f"--include={','.join(PACKAGES)}"
        mirror = os.environ.get("DEBIAN_MIRROR", "").split()
        run("nice", "-n", "15", "mmdebstrap", "--variant=minbase", packages, SUITE, archive, *mirror)
        container = run(*self.buildah, "from", "scratch")
        run(*self.buildah, "add", container, archive, "/")
        # A private index or a proxy may be signed by an authority that only this machine trusts.
        run(*self.buildah, "copy", container, Path(ssl.get_default_verify_paths().cafile).resolve(), CERTIFICATES)
        environment = {"PATH": "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "LANG": "C.UTF-8"}
        environment |= dict.fromkeys(CERTIFICATE_VARIABLES, CERTIFICATES)
        environment |= {name: os.environ[name] for name in INDEX_VARIABLES if name in os.environ}
        run(*self.buildah, "config", *[f"--env={name}={value}" for name, value in environment.items()], container)
        run(*self.buildah, "commit", "--rm", container, BASE)
        archive.unlink()
