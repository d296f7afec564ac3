"""Agent definitions in Markdown with front matter, as people write them for Claude Code and VS Code.

Such front matter is often not YAML: a description holds bare colons and whole dialogues. So it is first cut
into fields, and each is then read alone. Whatever might be a limit on tools gone astray is an error.
"""

import difflib
import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml

from errandry.errors import InvalidArgument
from errandry.executors.context import checked
from errandry.runtime.background import log
from errandry_spec.models import AgentDefinition
from errandry_spec.tools import TOOLS

MAX_FILE_BYTES = 2**20


def _folded(key: str) -> str:
    return re.sub(r"[ _-]", "", key).casefold()


_FIELDS = {_folded(name): name for name in AgentDefinition.model_fields if name != "instructions"}
_FIELDS |= {"effort": "reasoning_effort", "provider": "provider_id", "agents": "agents"}
_LISTS = ("tools", "disallowed_tools", "delegates", "skills")
_LIMITS = ("tools", "allowedtools", "disallowedtools", "delegates", "maxdepth")
# These may have held an agent back in the program that it was written for, unless their value is an idle one.
_UNENFORCED = {"disablemodelinvocation", "github", "hooks", "infer", "isolation", "maxturns", "permissionmode"}
_IDLE = {("disablemodelinvocation", "false"), ("infer", "true")}
_IGNORED = {"background", "color", "experimental", "initialprompt", "mcpservers", "omitclaudemd"}
_IGNORED |= {"author", "category", "emoji", "icon", "license", "metadata", "tags", "title", "version"}
_IGNORED |= {"advancedoptions", "argumenthint", "deferredtoolloading", "handoffs", "includecustominstructions"}
_IGNORED |= {"modelpolicy", "stricttoolslist", "target", "userinvocable", "userinvokable"}

_DELEGATION = ("Agent", "Task", "agent", "agent/*", "agent/runSubagent", "custom-agent", "runSubagent")
_DELEGATION_TOOLS = [arguments.tool for arguments in TOOLS if arguments.tool.startswith("agent_")]
_EVERY_TOOL = (["*"], ["all"], ["all", "tools"], ["inherit"])
# VS Code's own sets of tools. Anything else before a slash is a server.
_TOOL_SETS = {"browser", "edit", "execute", "new", "read", "search", "vscode", "web"}
_TOOL_SETS |= {"runCommands", "runNotebooks", "runTasks"}

_FENCE = re.compile(r"^---[ \t]*$", re.MULTILINE)
_KEY = re.compile(r"""(["']?)(\w[\w -]{0,63})\1[ \t]{0,64}[:：]""")
_CONTINUATION = re.compile(r"$|[\s\]}]|- |</?\w+>|examples?\b", re.IGNORECASE)
_ENTRY = re.compile(r"([^\s,;，、()]+)(?:\s*\(([^()]*)\))?|[()]")
_NAME = re.compile(r"[\w.:*/@-]*[\w*]")
_SERVER_TOOL = re.compile(r"[\w .()-]+/[\w.*/-]+")
_AGENT_KEY = re.compile(r"[\s-]*(name|description|tools):")


def find(source: Path) -> list[Path]:
    """The file itself, or a folder's Markdown files at any depth, but for hidden ones and those that are no agents."""
    with _naming(source):
        if not source.is_dir():
            return [source]
        found = []
        for path in sorted(path for path in source.iterdir() if not path.name.startswith(".")):
            if path.is_dir():
                found += find(path)
            elif path.suffix.lower() == ".md" and (reason := _why_no_agent(path)):
                level = logging.INFO if _is_about_the_folder(path) else logging.WARNING
                log.log(level, "%s: skipped, since it %s", path, reason)
            elif path.suffix.lower() == ".md":
                found.append(path)
        return found


def read(file: Path) -> AgentDefinition:
    with _naming(file):
        before, *parts = _FENCE.split(_text(file), maxsplit=2)
        if before.strip() or len(parts) < 2:
            raise InvalidArgument("front matter: the file should start with its fields between two lines of ---")
        fields: dict[str, Any] = {"instructions": parts[1].strip() or None}
        fields |= _known(file, _cut(parts[0], before.count("\n") + 1))
        fields.setdefault("name", _agent_name(re.sub(r"\.(agent|chatmode)$", "", file.stem)))
        if fields.get("model") == "inherit":
            del fields["model"]
        fields |= _limits(fields)
        fields.pop("agents", None)
        return checked(AgentDefinition, **fields)


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except UnicodeDecodeError:
        raise InvalidArgument(f"{path}: isn't UTF-8; save it with that encoding") from None
    except OSError as error:
        raise InvalidArgument(f"{path}: {error.strerror}") from None
    except InvalidArgument as error:
        raise InvalidArgument(str(error) if str(error).startswith(str(path)) else f"{path}: {error}") from None


def _text(file: Path) -> str:
    if file.stat().st_size > MAX_FILE_BYTES:
        raise InvalidArgument(f"is larger than {MAX_FILE_BYTES:,} bytes")
    return file.read_text("utf-8-sig")


def _is_about_the_folder(file: Path) -> bool:
    return file.stem.isupper() or file.stem.lower().startswith("readme")


def _why_no_agent(file: Path) -> str | None:
    """A file with fields near its top was meant as an agent, so a slip in its fences is left for `read` to report."""
    if file.name.endswith((".prompt.md", ".instructions.md")):
        return "is a prompt or instructions file"
    with _naming(file):
        text = _text(file).lstrip()
    top = text.partition("\n```")[0].split("\n", 10)[:10]  # a note may quote an agent in a code block
    has_fields = not _is_about_the_folder(file) and any(_AGENT_KEY.match(line) for line in top)
    return None if has_fields or text.startswith("---") else "has no front matter"


def _agent_name(written: str) -> str:
    """VS Code's names are titles, such as `API Architect`."""
    return "-".join(word for word in re.split(r"[^\w.:-]+", written) if word.strip("-"))[:64]


def _cut(front_matter: str, first_line: int) -> list[tuple[str, str]]:
    """Each field's key as it was written, and the text of its value."""
    fields: list[tuple[str, list[str]]] = []
    strays: dict[str, int] = {}
    lines = front_matter.split("\n")
    last_end = max((number for number, line in enumerate(lines, first_line) if "</example>" in line), default=0)
    in_example = False
    for number, line in enumerate(lines, first_line):
        if fields and (in_example or _CONTINUATION.match(line)):
            fields[-1][1].append(line)
            if (key := _KEY.match(line.lstrip(" \t-"))) and _folded(fields[-1][0]) != "mcpservers":
                strays[key[2]] = number
        elif key := _KEY.match(line):
            fields.append((key[2].strip(), [line[key.end() :]]))
        elif line.strip() and not line.startswith("#"):
            raise InvalidArgument(f"line {number}: {line[:40]!r} should be `field: value`, or indented to go on above")
        if "example>" in line:
            in_example = line.rfind("<example>") > line.rfind("</example>") and number < last_end
    keys = {_folded(key) for key, _ in fields}
    for stray, number in strays.items():
        # `agents` must be exact, since each of VS Code's handoffs has an `agent`.
        limit = [stray] if stray == "agents" else difflib.get_close_matches(_folded(stray), _LIMITS, n=1, cutoff=0.8)
        if limit and limit[0] not in keys:
            raise InvalidArgument(f"{stray}: on line {number} it is part of the field above; unindent or reword it")
    return [(key, "\n".join(value)) for key, value in fields]


def _known(file: Path, written: list[tuple[str, str]]) -> dict[str, Any]:
    """The fields of a definition. One that isn't known may be a misspelt limit."""
    fields: dict[str, Any] = {}
    for key, text in written:
        name = _FIELDS.get(_folded(key))
        if name in fields:
            raise InvalidArgument(f"{key}: is given twice")
        if name:
            fields[name] = _value(key, name, text)
        elif _folded(key) in _UNENFORCED or (_folded(key) == "mcpservers" and re.search(r"\btools\W?:", text)):
            if (_folded(key), text.strip().lower()) not in _IDLE:
                log.warning("%s: %s has no effect here; only tools and disallowedTools limit an agent", file, key)
        elif _folded(key) not in _IGNORED and not key.startswith("x-"):
            near = difflib.get_close_matches(_folded(key).removeprefix("allowed"), _FIELDS, n=1)
            hint = f"did you mean {_FIELDS[near[0]]}?" if near else f"if it is only a note, call it x-{key}"
            raise InvalidArgument(f"{key}: no such field; {hint}")
    return {name: value for name, value in fields.items() if value is not None}


def _value(key: str, name: str, text: str) -> Any:
    """A value is YAML with every scalar a string, or else what it says."""
    literal = "\n".join(line.strip() for line in text.strip().split("\n"))
    try:
        value = yaml.load(f"value: {text}", yaml.BaseLoader)["value"]
    except (yaml.YAMLError, RecursionError):
        if name != "description" and ("\n" in literal or literal.startswith(("[", "{", '"', "'"))):
            raise InvalidArgument(f"{key}: isn't valid YAML; check its quotes, brackets and indentation") from None
        value = literal
    if name == "description" and not literal.startswith(('"', "'", "|", ">")):
        value = value if isinstance(value, str) and "#" not in literal else literal
        value = value.replace("\\n", "\n") if "<example>" in value else value  # Claude Code's generator writes these
    if value in ("null", "~"):
        return None
    if name == "model" and isinstance(value, list):  # VS Code's, in order of preference
        value = value[0] if value else None
    if name == "name" and isinstance(value, str):
        value = _agent_name(value) or value
    if name not in (*_LISTS, "agents"):
        return (value.strip() or None) if isinstance(value, str) else value
    members = [value] if isinstance(value, str) else value
    if not isinstance(members, list) or not all(isinstance(member, str) for member in members):
        raise InvalidArgument(f"{key}: should be names, in a list or with commas between them")
    if name == "agents":
        titles = [title.strip() for title in (value.split(",") if isinstance(value, str) else value)]
        return [title if title == "*" else _agent_name(title) for title in titles if title]
    if name == "tools" and isinstance(value, list):  # 'My shell/run' is one name, and grants no `My` or `shell/run`
        members = [re.sub(r"[ ()]+", "_", each) if _SERVER_TOOL.fullmatch(each) else each for each in members]
    return _entries(key, ",".join(members))


def _entries(key: str, text: str) -> list[tuple[str, str | None]]:
    """Each name, with what follows it in brackets."""
    entries = []
    for entry in _ENTRY.finditer(text):
        if not _NAME.fullmatch(entry[1] or ""):
            raise InvalidArgument(f"{key}: {entry[0][:40]!r} isn't a name")
        entries.append((entry[1], entry[2]))
    return entries


def _limits(fields: dict[str, Any]) -> dict[str, Any]:
    """The lists, in the engine's terms."""
    limits = {name: [entry for entry, _ in fields[name]] for name in _LISTS if name in fields}
    for name, within in fields.get("tools", ()):
        if within is not None and name not in _DELEGATION:
            raise InvalidArgument(f"tools: {name}({within:.40}) can't be enforced; allow all of {name}, or none")
        if within is not None and "delegates" in fields:
            raise InvalidArgument(f"delegates: give them here or in {name}(...), not both")
        if within is not None:
            limits.setdefault("delegates", []).extend(delegate for delegate, _ in _entries("tools", within))
    inherits = [name.casefold() for name in limits.get("tools", ["*"])] in _EVERY_TOOL
    allowed = None if inherits else _tools([*limits["tools"], *(["Agent"] if limits.get("delegates") else ())])
    if "agents" in fields and "delegates" in limits:
        raise InvalidArgument("agents: give them here, or in delegates or Agent(...), not both")
    if "*" not in fields.get("agents", ["*"]):  # unlike `delegates`, it grants no tool, as in VS Code
        limits["delegates"] = fields["agents"]
    denied = [name.title() if name.title() in _DELEGATION else name for name in limits.get("disallowed_tools", ())]
    if slashed := [name for name in denied if "/" in name]:  # a wrong guess at your name for it would deny nothing
        raise InvalidArgument(f"disallowedTools: {slashed[0]:.40} can't be enforced; give each tool's own name")
    return limits | {"tools": allowed, "disallowed_tools": _tools(denied)}


def _tools(names: list[str]) -> list[str]:
    tools = []
    for name in names:
        tools += _DELEGATION_TOOLS if name in _DELEGATION else [name]
        if name.startswith("mcp__") and name.count("__") == 1 and "*" not in name:  # a whole MCP server
            tools.append(f"{name}__*")
        if "/" in name and name not in _DELEGATION:
            *_, group, tool = name.split("/")
            tools.append(tool if group in _TOOL_SETS and "*" not in tool else f"mcp__{group}__{tool}")
    return list(dict.fromkeys(tools))
