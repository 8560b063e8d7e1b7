"""What must be known before the database can be opened."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from trunkline.errors import Problem


@dataclass(frozen=True)
class Environment:
    data_dir: Path
    database_url: str = field(repr=False)
    secret_key: str | None = field(default=None, repr=False)
    log_format: str = "text"
    metrics_token: str | None = field(default=None, repr=False)
    exports_traces: bool = False

    @property
    def key_file(self) -> Path:
        return self.data_dir / "secret.key"

    @classmethod
    def from_process(cls) -> "Environment":
        data_dir = Path(_variable("TRUNKLINE_DATA_DIR") or "~/.trunkline").expanduser().absolute()
        url = _variable("TRUNKLINE_DATABASE_URL") or f"sqlite:///{data_dir / 'trunkline.db'}"
        collectors = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
        return cls(
            data_dir,
            url,
            secret_key=_variable("TRUNKLINE_SECRET_KEY"),
            log_format=(_variable("TRUNKLINE_LOG_FORMAT") or "text").lower(),
            metrics_token=_variable("TRUNKLINE_METRICS_TOKEN"),
            exports_traces=any(map(_variable, collectors)),
        )

    def make_data_dir(self) -> None:
        try:
            self.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise Problem(
                f"The data folder {self.data_dir} cannot be made: {error.strerror}. "
                "Set TRUNKLINE_DATA_DIR to a folder that you can write to."
            ) from None


def _variable(name: str) -> str | None:
    return os.environ.get(name, "").strip() or None
