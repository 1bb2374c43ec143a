"""The settings of `predict`, `evaluate`, `count` and `serve`: the only home of their defaults and their help."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from stillroom.core.errors import StillroomError
from stillroom.core.settings import Checked, CheckedWithLabels, CheckedWithTable, above, within
from stillroom.llm.settings import RemoteSettings

KEY_VARIABLE = "STILLROOM_API_KEY"


@dataclass(frozen=True, kw_only=True)
class ModelSettings(Checked):
    budget: str | None = None
    """How much of the model to run: auto does less work on easy rows, and full all the work on every row. A number
    counts an encoder's blocks, from 0 for its static stage, or an elastic model's channels. If unset, the model's
    own default, which is usually auto for an encoder, and full for an elastic model."""


@dataclass(frozen=True, kw_only=True)
class FallbackSettings(ModelSettings):
    fallback: str | None = field(default=None, repr=False)
    """The base URL of an OpenAI-compatible server that answers the rows set aside. Its key is read from
    OPENAI_API_KEY. It adds the column answered_by."""
    fallback_model: str | None = None
    """The model at --fallback. If unset, that of the log, or the server's only one."""
    audit: float = field(default=0.0, metadata={"ge": 0, "le": 1})
    """The share of the answered rows that also go to --fallback, to watch agreement with it."""
    log: Path | None = None
    """A .csv or .jsonl file to which the fallback's answers are added. distill reads it as it is."""
    remote: RemoteSettings = field(default_factory=RemoteSettings)

    def __post_init__(self) -> None:
        super().__post_init__()
        given = {"--fallback-model": self.fallback_model, "--audit": self.audit, "--log": self.log}
        given["A --remote setting"] = self.remote != RemoteSettings()
        if not self.fallback and (flag := next((flag for flag, value in given.items() if value), None)):
            raise StillroomError(f"{flag} is about the LLM behind the model. Give its address with --fallback.")


@dataclass(frozen=True, kw_only=True)
class PredictSettings(FallbackSettings, CheckedWithTable):
    out: Path | None = None
    """Where to write: .csv, .tsv or .jsonl (each may end in .gz), .parquet or .xlsx. If unset, standard output.
    For a folder of Parquet files, a name with no suffix is a folder too, and a stopped run goes on."""
    probabilities: bool = False
    """Add a column p_<label> for each label."""
    prefix: str = ""
    """Put this before the name of each added column."""
    ray: bool = False
    """Spread the work over the Ray cluster in RAY_ADDRESS, or over a local one."""


@dataclass(frozen=True, kw_only=True)
class EvaluateSettings(ModelSettings, CheckedWithLabels):
    against: str | None = None
    """Another model, or a column of answers, to compare this one with on the same rows."""
    unfamiliar: Path | None = None
    """A table of texts that do not belong to the task, to measure how well novelty tells them apart."""
    by: str | None = None
    """Give the figures for each value of this column too."""
    report: Path | None = None
    """Write the figures and plots to this HTML page."""


@dataclass(frozen=True, kw_only=True)
class CountSettings(ModelSettings, CheckedWithLabels):
    annotations: Path | None = None
    """A random sample of the table's rows, with their true labels. If unset, the labels that the table itself has."""
    by: str | None = None
    """Give the shares for each value of this column too, or for each month if it holds dates."""
    confidence: float = within(0.5, 1, default=0.95)
    """How often each interval is to hold the true share."""
    report: Path | None = None
    """Write the shares and their plot to this HTML page."""


@dataclass(frozen=True, kw_only=True)
class ServeSettings(FallbackSettings):
    host: str = "127.0.0.1"
    """The address to listen on. Any but loopback needs an API key, or --no-auth."""
    port: int = within(-1, 65_536, 8000)
    """0 takes any free one."""
    api_key: Annotated[str | None, Parameter(env_var=KEY_VARIABLE)] = field(default=None, repr=False)
    """What requests must send as Authorization: Bearer KEY. Other users of a machine can see a flag, so prefer the
    variable."""
    no_auth: bool = False
    """Listen beyond loopback with no key, as behind a gateway that has its own."""
    max_texts: int = above(0, 256)
    """The most texts in a request."""
    max_bytes: int = above(0, 1_000_000)
    """The largest body of a request."""
    max_waiting: int = above(0, 1024)
    """The most texts that may await their answer. Past it, requests get 503."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.api_key is not None:
            object.__setattr__(self, "api_key", key := self.api_key.strip())
            if not (key and key.isascii() and key.isprintable()):
                raise StillroomError(
                    "The API key is empty, or has more than plain ASCII. Give one that a header holds."
                )
            if self.no_auth:
                raise StillroomError(f"--no-auth contradicts the API key. Drop it, or --api-key and {KEY_VARIABLE}.")
