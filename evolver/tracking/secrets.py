"""Keeps credentials out of what is logged, and out of the config that trackers get."""

import os
import re
from typing import Any

from common.config.tracking import SECRET_NAME

HIDDEN = "***"
_SHORTEST = 6  # hiding every occurrence of a shorter value would garble the text


def without_secrets(text: str) -> str:
    """Hides the passwords in a text's URIs, and the values of the trackers' secret environment variables."""
    for name, value in os.environ.items():
        is_a_trackers = name.startswith(("MLFLOW_", "WANDB_", "DATABRICKS_", "AWS_", "AZURE_"))
        if is_a_trackers and _is_secret(name) and len(value) >= _SHORTEST:
            text = text.replace(value, HIDDEN)
    text = re.sub(r"(?<=://)[^/\s]+@", "", text)
    return re.sub(rf"(?i)({SECRET_NAME}=)[^&;\s]+", rf"\1{HIDDEN}", text)


def public_config(values: Any, name: str = "") -> Any:
    """Gives a config's values without those that look like credentials, as `env.kwargs.api_key` would."""
    if isinstance(values, dict):
        return {key: public_config(value, str(key)) for key, value in values.items()}
    if isinstance(values, list):
        return [public_config(value, name) for value in values]
    if isinstance(values, str):
        return HIDDEN if _is_secret(name) else without_secrets(values)
    return values


def _is_secret(name: str) -> bool:
    return bool(re.search(rf"(?i){SECRET_NAME}$", name))
