"""Where a service keeps what must outlast a restart."""

import os
import re
from collections.abc import Iterable
from hashlib import sha256
from pathlib import Path

from platformdirs import user_state_path


def default_store(config_file: Path | None, source_names: Iterable[str]) -> Path:
    """A service is known by its config file or, if it has none, by its sources."""
    identity = "\0".join(sorted(source_names))
    if config_file:  # A link is not followed, since it may point to a new file at each deployment.
        identity = str(config_file.parent.resolve() / config_file.name)
    digest = sha256(os.fsencode(identity)).hexdigest()[:12]
    # systemd sets the second.
    named = os.environ.get("YOLO_EDGE_STATE") or os.environ.get("STATE_DIRECTORY")
    return Path(named or user_state_path("yolo-edge")) / f"events-{digest}.sqlite"


def has_default_name(store: Path) -> bool:
    """Whether it is named as by `default_store`, and so is nobody else's file."""
    return bool(re.fullmatch(r"events-[0-9a-f]{12}\.sqlite", store.name))
