"""How the suite is run."""

import shlex
from dataclasses import dataclass, field

REFERENCE = "errandry:LocalExecutor"


@dataclass(frozen=True)
class Settings:
    """Each field is an option of the command line, which explains it."""

    executor: str = REFERENCE
    command: str | None = None
    listen: str | None = None
    case: list[str] = field(default_factory=list)
    capability: list[str] = field(default_factory=list)
    model_address: str = "127.0.0.1:0"
    timeout: float = 5
    start_timeout: float = 20
    quiet_window: float = 0.2
    jobs: int = 6
    seed: int = 0
    examples: int = 6
    transcript: str | None = None

    @property
    def is_node(self) -> bool:
        return self.command is not None or self.listen is not None

    @property
    def target(self) -> str:
        return self.command or (self.executor if self.listen is None else f"the node that dials {self.listen}")

    @property
    def command_line(self) -> str:
        """The command that tests the same executor in the same way, on any cases."""
        words = ["errandry-conformance"]
        for name, default in vars(Settings()).items():
            value = getattr(self, name)
            if value != default and name not in ("case", "transcript"):
                for each in value if isinstance(value, list) else [value]:
                    words += [f"--{name.replace('_', '-')}", str(each)]
        return shlex.join(words)
