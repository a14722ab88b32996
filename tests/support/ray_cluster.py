"""Run samepix.ray on two nodes, and save the results as JSON. It needs its own network."""

import doctest
import fcntl
import hashlib
import json
import os
import signal
import socket
import struct
import sys
from pathlib import Path

import numpy as np
import ray
from ray.cluster_utils import Cluster

import samepix as sp
import samepix.ray
from samepix.runtime.threads import thread_count

SET_INTERFACE_FLAGS, UP = 0x8914, 1


def start_loopback():
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "run this under unshare -n"
    with socket.socket() as handle:
        fcntl.ioctl(handle, SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", UP))


def described(rows, column):
    def digest(array):
        return None if array is None else hashlib.sha256(array.tobytes()).hexdigest()

    return [[Path(row["path"]).name, digest(row.get(column)), row["error"]] for row in rows]


def dying_model(folder):
    """Return a model that logs its node and calls. The first to reach a third call is killed."""

    class Watched(sp.Model):
        calls = 0

        def __call__(self, images):
            self.calls += 1
            node = ray.get_runtime_context().get_node_id()
            with open(folder / "calls", "a") as log:
                print(node, os.getpid(), id(self), file=log)
            if self.calls == 3 and not (folder / "killed").exists():
                (folder / "killed").touch()
                os.kill(os.getpid(), signal.SIGKILL)
            return super().__call__(images)

    return Watched(folder / "model.onnx", preprocess=sp.load(folder / "small.json"))


def counting_threads(folder):
    (folder / "threads").write_text(str(thread_count()))
    return sp.Model(folder / "model.onnx", preprocess=sp.load(folder / "small.json"))


def main(folder):
    start_loopback()
    store = {"num_cpus": 2, "object_store_memory": 150 << 20}
    cluster = Cluster(initialize_head=True, head_node_args={**store, "include_dashboard": False})
    try:
        cluster.add_node(**store)
        ray.init(address=cluster.address, log_to_driver=False)
        context = ray.data.DataContext.get_current()
        context.enable_progress_bars = False
        paths = sorted(map(str, (folder / "images").iterdir()))
        items = [{"path": path, "bytes": Path(path).read_bytes()} for path in paths]
        files = ray.data.from_items(items, override_num_blocks=len(items) // 4)
        outputs = samepix.ray.apply(files, lambda: dying_model(folder), batch_size=4, actors=3)
        found = {"model": described(outputs.take_all(), "y")}
        samepix.ray.apply(files, lambda: counting_threads(folder), actors=1, num_cpus=2).take_all()
        for name in "small", "patches":
            pixels = samepix.ray.apply(
                files, sp.load(folder / f"{name}.json"), batch_size=16, actors=1
            )
            pixels = pixels.materialize()
            found[name] = described(pixels.take_all(), "pixel_values")
            valid = pixels.filter(expr=ray.data.expressions.col("error") == "")
            valid.write_parquet(str(folder / name))
            stored = ray.data.read_parquet(str(folder / name)).take_all()
            found[f"{name}, stored"] = described(stored, "pixel_values")
        exec((folder / "manual.py").read_text().replace('"/data"', repr(str(folder))), {})
        found["doctest"] = doctest.testmod(samepix.ray, extraglobs={"sp": sp, "np": np})
        (folder / "found.json").write_text(json.dumps(found))
    finally:
        ray.shutdown()
        cluster.shutdown()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
