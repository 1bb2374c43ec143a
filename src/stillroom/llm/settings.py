"""How a server is called: the only home of those settings' defaults and their help."""

import json
from dataclasses import dataclass, field
from typing import Any

from stillroom.core.errors import StillroomError
from stillroom.core.settings import Checked, above, within

PUBLIC_QUERY = "api-version"  # Any other part of an address's query may be a key.


@dataclass(frozen=True, kw_only=True)
class RemoteSettings(Checked):
    concurrency: int = within(0, 1025, default=8)
    """Calls to the server under way at once."""
    timeout: float = above(0, default=120.0)
    """Seconds to wait for a reply before trying again."""
    max_tokens: int | None = above(0, default=None)
    """The longest reply. If unset, enough for a short sentence; a model that thinks first needs a thousand or more."""
    body: str | None = None
    """Further fields for each call, as a JSON object such as {"reasoning_effort": "low"}."""
    header: tuple[str, ...] = field(default=(), repr=False)
    """A further header for each call, as "Name: value". $NAME stands for that variable of the environment. Repeat it
    for several."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.fields()
        if not all(name.strip() and colon for name, colon, _ in (each.partition(":") for each in self.header)):
            raise StillroomError('A --remote.header has no name and colon. Give it as "Name: value".')

    def fields(self) -> dict[str, Any]:
        try:
            fields = json.loads(self.body or "{}")
        except ValueError:
            fields = None
        if not isinstance(fields, dict):
            raise StillroomError('--remote.body is no JSON object. Give one such as \'{"reasoning_effort": "low"}\'.')
        return fields
