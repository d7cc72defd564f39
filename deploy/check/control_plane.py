"""A real control plane on loopback. It has no node, so pods are admitted and stored, but none runs."""

import contextlib
import json
import os
import secrets
import subprocess
import sys
from pathlib import Path

from deploy.check.programs import run
from stoker_cli.stack.part import Part
from stoker_cli.stack.servers import free_port
from stoker_workers.conda import installed
from tests.support.cluster import answers, reaper

# Those that make pods from the chart's objects, and give each namespace its default account.
CONTROLLERS = "deployment,replicaset,job,serviceaccount,disruption"


class ControlPlane:
    def __init__(self, folder):
        self._folder = folder
        self._config = folder / "kubeconfig"
        self._env = os.environ | {"KUBECONFIG": str(self._config), "KUBECACHEDIR": str(folder / "cache")}
        self._kubectl = installed("kubernetes-client", 1) / "kubectl"
        self._helm = installed("kubernetes-helm", 4) / "helm"

    @contextlib.contextmanager
    def running(self):
        with contextlib.ExitStack() as self._parts:
            self._start_api_server(self._start_etcd())
            manager = installed("kubernetes-server", 1) / "kube-controller-manager"
            flags = {"kubeconfig": self._config, "controllers": CONTROLLERS, "leader-elect": "false", "secure-port": 0}
            self._start(manager, flags)
            self._define_custom_resources()
            yield self

    def kubectl(self, *arguments):
        return run(self._kubectl, *arguments, env=self._env)

    def get(self, namespace, kind):
        return json.loads(self.kubectl("get", kind, "--namespace", namespace, "--output", "json"))["items"]

    def create(self, manifest):
        """The finished command, since a check may expect a refusal."""
        command = [self._kubectl, "create", "--filename", "-"]
        return subprocess.run(command, input=json.dumps(manifest), capture_output=True, text=True, env=self._env)

    def start_helm(self, *arguments):
        command = [self._helm, *arguments]
        return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, env=self._env)

    def _start(self, program, flags):
        command = [program, *(f"--{name}={value}" for name, value in flags.items())]
        part = Part(program.name, command, reaper(), self._folder / f"{program.name}.log", cwd=self._folder)
        part.start()
        self._parts.callback(part.stop)
        return part

    def _start_etcd(self):
        url, peer_url = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        flags = {"listen-client-urls": url, "advertise-client-urls": url, "listen-peer-urls": peer_url}
        self._start(installed("etcd", 3) / "etcd", flags).await_ready(lambda: answers(f"{url}/health"))
        return url

    def _start_api_server(self, etcd_url):
        port, token, key = free_port(), secrets.token_hex(16), self._folder / "accounts.key"
        (self._folder / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
        run("openssl", "genrsa", "-out", key, "2048")
        cluster = {"server": f"https://127.0.0.1:{port}", "certificate-authority": "certificates/apiserver.crt"}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "local", "cluster": cluster}],
            "users": [{"name": "admin", "user": {"token": token}}],
            "contexts": [{"name": "local", "context": {"cluster": "local", "user": "admin"}}],
            "current-context": "local",
        }
        self._config.touch(mode=0o600)
        self._config.write_text(json.dumps(config))
        flags = {
            "etcd-servers": etcd_url,
            "bind-address": "127.0.0.1",
            "advertise-address": "127.0.0.1",
            # It would refuse to publish a loopback address.
            "endpoint-reconciler-type": "none",
            "secure-port": port,
            "cert-dir": "certificates",
            "token-auth-file": "tokens.csv",
            "authorization-mode": "RBAC",
            "service-account-issuer": cluster["server"],
            "service-account-key-file": key,
            "service-account-signing-key-file": key,
            "service-cluster-ip-range": "10.96.0.0/24",
        }
        server = self._start(installed("kubernetes-server", 1) / "kube-apiserver", flags)
        ready = [self._kubectl, "get", "--raw", "/readyz"]
        server.await_ready(lambda: subprocess.run(ready, capture_output=True, env=self._env).returncode == 0)

    def _define_custom_resources(self):
        python = installed("python", "3.14") / "python"
        script = Path(__file__).with_name("crds.py")
        created = self.create(
            json.loads(run(sys.executable, "-m", "uv", "run", "--python", python, "--script", script))
        )
        assert created.returncode == 0, created.stderr
        self.kubectl("wait", "crd", "--all", "--for", "condition=Established")
