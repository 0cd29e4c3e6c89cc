"""A Ray that stays on this machine. Import it before ray."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
# Despite its name, on any system this keeps Ray on the loopback address.
os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"


@contextmanager
def local_ray(cpus: int) -> Iterator[None]:
    import ray

    with tempfile.TemporaryDirectory() as home:
        # Even with statistics off, Ray asks the clouds' metadata addresses where it is running,
        # unless it finds a cluster's configuration in its home.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
        with mock.patch.dict(os.environ, HOME=home, XDG_CACHE_HOME=cache):
            ray.init(address="local", num_cpus=cpus, num_gpus=0, include_dashboard=False)
        try:
            yield
        finally:
            ray.shutdown()
