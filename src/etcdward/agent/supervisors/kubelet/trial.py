"""Trying an image before a member depends on it.

A pod that only prints its version has the kubelet pull the image, with whatever runtime and credentials it uses.
"""

from __future__ import annotations

import json
import os
import time

from etcdward.agent.failure import Failure
from etcdward.agent.os import files
from etcdward.agent.supervisors.kubelet import manifest, output

# The kubelet rescans its folder every 20 s.
_NOTICE_SECONDS = 45
# An image of about 25 MB, on a slow link.
_PULL_SECONDS = 300
_UNTOUCHED = "The member was not touched."


def check_image(pod: manifest.Pod, path: str) -> None:
    """`path` is where the trial's own manifest goes, for as long as it takes."""
    name, environment = os.path.basename(path).removesuffix(".yaml"), manifest.environment(pod)
    image = environment["ETCDWARD_IMAGE"]
    wanted = environment["ETCDWARD_PROGRAM"].rpartition("/etcd-v")[2].partition("-linux-")[0]
    began, earlier = time.time(), set(output.pod_folders(name))
    files.replace(path, json.dumps(_trial_pod(pod, name, began)))
    try:
        said = _await_output(name, image, began, earlier)
    finally:
        files.unlink(path)
    if f"etcd Version: {wanted}" not in said:
        remedy = f"Correct `image` or `etcd.version` in the spec. {_UNTOUCHED}"
        raise Failure(f"image {image} does not hold etcd {wanted}", remedy, said[:1], "refused")


def _trial_pod(pod: manifest.Pod, name: str, began: float) -> manifest.Pod:
    kept = ("image", "imagePullPolicy", "env", "securityContext")
    container = {key: pod["spec"]["containers"][0][key] for key in kept}
    container.update(name=name, command=["etcd", "--version"])
    # The time makes it a new pod to the kubelet, which would otherwise remember an earlier failure.
    metadata = {"name": name, "namespace": output.TRIAL_NAMESPACE, "annotations": {"etcdward/began": str(began)}}
    spec = {**pod["spec"], "containers": [container], "volumes": [], "restartPolicy": "Never"}
    return {**pod, "metadata": metadata, "spec": {**spec, "terminationGracePeriodSeconds": 1}}


def _await_output(name: str, image: str, began: float, earlier: set[str]) -> list[str]:
    start = time.monotonic()
    while True:
        time.sleep(0.2)
        said = [text for _, text in output.written(name, began, 20)]
        if said:
            return said
        waited = time.monotonic() - start
        reasons = output.complaints(name, began)
        if reasons or waited > _PULL_SECONDS:
            remedy = f"Correct `image` in the spec, or load the image on the host. {_UNTOUCHED}"
            raise Failure(f"the kubelet cannot run image {image}", remedy, reasons[:2], "refused")
        if waited > _NOTICE_SECONDS and not set(output.pod_folders(name)) - earlier:
            remedy = f"Check its staticPodPath and its container runtime. {_UNTOUCHED}"
            raise Failure("the kubelet starts no pod from /etc/kubernetes/manifests", remedy, kind="refused")
