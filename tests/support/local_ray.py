"""A real Ray that stays on loopback and reports to nobody."""

import contextlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

_SETTINGS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # despite its name, this keeps Ray on loopback on Linux too
    "RAY_DATA_DISABLE_PROGRESS_BARS": "1",
    "RAY_SERVE_ENABLE_HA_PROXY": "0",
}

# A Ray Serve replica listens on every address, and no setting says otherwise. Each worker runs this as it starts.
_SITE_CUSTOMIZE = """
from grpc.aio._server import Server

listen = Server.add_insecure_port
Server.add_insecure_port = lambda server, address: listen(server, address.replace("[::]", "127.0.0.1"))
"""


@contextlib.contextmanager
def local_ray(cpus):
    assert "ray" not in sys.modules, "Ray reads its settings when it is imported"
    with mock.patch.dict(os.environ, _SETTINGS), tempfile.TemporaryDirectory(prefix="ray", dir="/tmp") as folder:
        os.environ["HOME"] = folder  # Ray keeps a token there
        Path(folder, "sitecustomize.py").write_text(_SITE_CUSTOMIZE)
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [folder, os.environ.get("PYTHONPATH")]))
        subprocess.run([sys.executable, "-c", "import sitecustomize; sitecustomize.listen"], check=True)
        import ray

        # Even with the dashboard and usage reports off, this process asks the clouds' metadata addresses where it is.
        with mock.patch("ray._private.node.Node.start_api_server"):
            ray.init(
                "local",
                num_cpus=cpus,
                num_gpus=0,
                include_dashboard=False,
                object_store_memory=200 << 20,
                _node_ip_address="127.0.0.1",
                _temp_dir=folder,
            )
        try:
            yield ray
        finally:
            ray.shutdown()
