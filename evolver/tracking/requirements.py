"""Checks, before a run starts, that its trackers' clients are installed."""

import os
from importlib.util import find_spec

from common.config.tracking import TrackingConfig
from common.errors import InputError

_DATABASES = ("sqlite", "postgresql", "mysql", "mssql")


def check_trackers(tracking: TrackingConfig) -> None:
    """Refuses a tracker that could never work in this installation. It imports no client and asks no server."""
    for name in tracking.trackers():
        if not _is_installed(name):
            raise InputError(
                f"tracking.{name} needs its client; run: pip install 'covey[{name}]', "
                f"or add --set tracking.{name}=false"
            )
    if tracking.mlflow:
        uri = tracking.mlflow.uri or os.environ.get("MLFLOW_TRACKING_URI") or "sqlite"  # which is MLflow's default
        if uri.startswith(_DATABASES) and not (_is_installed("sqlalchemy") and _is_installed("alembic")):
            raise InputError(
                "tracking.mlflow needs a server, in tracking.mlflow.uri or MLFLOW_TRACKING_URI; "
                "to write to a database without a server, run: pip install mlflow"
            )


def _is_installed(package: str) -> bool:
    """A mere folder of that name does not count, and W&B leaves one wherever it has been used."""
    spec = find_spec(package)
    return spec is not None and spec.origin is not None
