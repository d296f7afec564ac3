"""How much ordinary text redaction changes, and how many secrets it removes when they are planted in that text.

cd reference/tests && python -m faults.redaction_rates [--held-out] [--show] [FOLDER ...]
"""

import argparse
import base64
import gzip
import json
import random
import re
import string
import sysconfig
import uuid
from collections import Counter
from pathlib import Path
from urllib.parse import quote

from errandry.tools.redaction import MAX_SCANNED_CHARS, clean

TEXT_FILE = re.compile(r"(.*\.(py|h|js|ts|pm|pod|md|rst|txt|[1-8])|README|METADATA|LICENSE|copyright)(\.gz)?")
ALNUM, UPPER, HEX = string.ascii_letters + string.digits, string.ascii_uppercase + string.digits, "0123456789abcdef"
WORDS = ["marble", "otter", "violin", "harbour", "cactus", "pepper", "lantern", "walrus", "meadow", "copper"]


def drawn(alphabet, length, prefix=""):
    return lambda chance: prefix + "".join(chance.choices(alphabet, k=length))


def private_key(kind, size, headers=""):
    def make(chance):
        body = base64.b64encode(chance.randbytes(size)).decode()
        lines = "\n".join(re.findall(".{1,64}", body))
        return f"-----BEGIN {kind}-----\n{headers}{lines}\n-----END {kind}-----"

    return make


# Each set has secrets of three kinds, and the places where each kind is found. A prefixed token also goes in the
# places for keys. The patterns are tuned on the first set only.
TUNING = {
    "password": (
        [drawn(ALNUM, 12), drawn(ALNUM + "!@#$%^*", 16), lambda c: c.choice(WORDS) + str(c.randrange(10, 9999))],
        [
            "postgres://app:{url}@db.example/main",
            "https://meet.example/j/1?pwd={url}",
            "Server=db;User Id=app;Password={};Encrypt=true",
            "DB_PASSWORD={}",
            "  password: {}",
            "password = {}",
            '{{"user": "app", "password": "{}"}}',
            "connect(user='app', passwd='{}')",
            "deploy --password {} --force",
            "curl -u app:{} https://api.example",
            "mysql -u root -p{} shop",
            "<password>{}</password>",
            "CREATE USER app WITH PASSWORD '{}';",
            "**Password:** {}",
            "| password | {} |",
            '<add key="SmtpPassword" value="{}" />',
            "requirepass {}",
            "db.example:5432:shop:app:{}",
            'os.getenv("DB_PASSWORD", "{}")',
        ],
    ),
    "key": (
        [drawn(HEX, 32), drawn(ALNUM, 40), drawn(ALNUM + "+/", 40)],
        [
            "export OPENAI_API_KEY={}",
            'client_secret = "{}"',
            "token: {}",
            "const apiKey = '{}';",
            "Authorization: Bearer {}",
            "curl -H 'X-Api-Key: {}' https://api.example",
            "Cookie: theme=dark; sid={}",
            "https://api.example/v1/items?api_key={url}&page=2",
            "deploy --token={}",
            "ENV APP_SECRET {}",
            "- **API key**: `{}`",
            '{{"api_keys": ["{}"]}}',
            "api_keys:\n  - {}",
        ],
    ),
    "prefixed token": (
        [
            drawn(ALNUM, 48, "sk-"),
            drawn(ALNUM, 36, "ghp_"),
            drawn(UPPER, 16, "AKIA"),
            drawn(ALNUM + "-_", 35, "AIza"),
            drawn(ALNUM, 24, "xoxb-" + "1234567890-"),
            private_key("RSA PRIVATE" + " KEY", 610),
        ],
        ["Use this one: {} and tell me.", "{}"],
    ),
}
HELD_OUT = {
    "password": (
        [
            drawn(ALNUM, 8),
            drawn(ALNUM + "!#$%&()*+,-./:;<=>?@[]^_{|}~", 20),
            lambda c: "-".join(c.sample(WORDS, 4)),
            lambda c: c.choice(WORDS).title() + c.choice(WORDS).title() + str(c.randrange(100)) + "!",
            lambda c: "".join(c.sample(WORDS, 2)),
            drawn(string.digits, 8),
        ],
        [
            "redis://:{url}@cache.example:6379/0",
            "MONGO_URL=mongodb+srv://app:{url}@c0.example/db?retryWrites=true",
            "jdbc:mysql://db.example/shop?user=app&password={url}&useSSL=true",
            "host=db.example user=app password={} sslmode=require",
            "      - POSTGRES_PASSWORD={}",
            "PGPASSWORD='{}' psql -h db.example",
            "spring.datasource.password={}",
            "smtp_pass: '{}'",
            "$config = ['db_password' => '{}'];",
            'String adminPassword = "{}";',
            "docker run -e MYSQL_ROOT_PASSWORD={} mysql",
            "wget --http-password='{}' https://files.example",
            "machine files.example login app password {}",
            "The wifi password is {} if you need it.",
            'smtp.login("app", "{}")',
        ],
    ),
    "key": (
        [
            drawn(HEX, 64),
            drawn(ALNUM + "-_", 43),
            drawn(UPPER, 20),
            lambda c: str(uuid.UUID(int=c.getrandbits(128))),
            lambda c: base64.b64encode(c.randbytes(16)).decode(),
        ],
        [
            "aws_secret_access_key = {}",
            "//registry.example/:_authToken={}",
            'os.environ["SERVICE_TOKEN"] = "{}"',
            'SECRET_KEY: str = "{}"',
            'signingKey := "{}"',
            '$env:MAPS_KEY = "{}"',
            "- name: API_TOKEN\n  value: {}",
            "{{'refresh_token': '{}', 'expires_in': 3600}}",
            "> Proxy-Authorization: Basic {}",
            'headers = {{"Authorization": "Token {}"}}',
            "Set-Cookie: session={}; Path=/; HttpOnly",
            "PRIVATE-TOKEN: {}",
            "grant_type=client_credentials&client_secret={url}&scope=read",
            "DefaultEndpointsProtocol=https;AccountName=a;AccountKey={};EndpointSuffix=example",
            '["deploy", "--api-key", "{}"]',
            "git clone https://{url}@code.example/a/b.git",
        ],
    ),
    "prefixed token": (
        [
            drawn(ALNUM + "-_", 95, "sk-" + "ant-api03-"),
            drawn(ALNUM + "_", 82, "github_" + "pat_"),
            drawn(ALNUM + "-_", 20, "glpat-"),
            drawn(ALNUM, 24, "sk_" + "live_"),
            drawn(string.ascii_letters, 34, "hf_"),
            drawn(ALNUM, 36, "npm_"),
            drawn(ALNUM + "-_", 33, "1234567890:" + "AA"),
            drawn(HEX, 64, "dop_" + "v1_"),
            drawn(HEX, 32, "shpat_"),
            drawn(ALNUM, 32, "acme_"),  # a vendor that no list knows
            private_key("OPENSSH PRIVATE" + " KEY", 399),
            private_key("EC PRIVATE" + " KEY", 121, "Proc-Type: 4,ENCRYPTED\n\n"),
        ],
        ["it failed with `{}`, why?", "Incorrect key provided: {}.", 'client = Client("""{}""")'],
    ),
}


def rows(folder):
    """Each text file under a folder, cut at line ends into rows that are scanned whole."""
    for path in sorted(Path(folder).rglob("*")):
        if TEXT_FILE.fullmatch(path.name) and path.is_file() and "site-packages" not in path.relative_to(folder).parts:
            data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
            if b"\0" in data:  # a shared library's name may end in a digit, as a manual page's does
                continue
            text = data.decode(errors="replace")
            yield path, re.findall(rf"(?s).{{1,{MAX_SCANNED_CHARS - 1}}}(?:\n|\Z)|.{{1,{MAX_SCANNED_CHARS}}}", text)


def changes(folders, show=False):
    """What there was and what changed, in files, lines and characters other than white space. And passages of it."""
    total, changed, passages = Counter(), Counter(), []
    for path, texts in (file for folder in folders for file in rows(folder)):
        lines_before = changed["lines"]
        for text in texts:
            total.update(lines=len(text.splitlines()), characters=len("".join(text.split())))
            passages.append(text[:1500].splitlines())
            if (cleaned := clean(text)) != text:
                old, new = Counter(text.splitlines()), Counter(cleaned.splitlines())
                lost = Counter(re.findall(r"\w+|\S", text)) - Counter(re.findall(r"\w+|\S", cleaned))
                changed.update(lines=(old - new).total(), characters=sum(map(len, lost.elements())))
                if show:
                    print(f"@ {path}", *(f"- {line}" for line in old - new), sep="\n")
                    print(*(f"+ {line}" for line in new - old), sep="\n")
        total["files"] += 1
        changed["files"] += changed["lines"] > lines_before
    return total, changed, passages


def plantings(kinds):
    for kind, (makers, places) in kinds.items():
        for number, make in enumerate(makers):
            is_one_line = "\n" not in make(random.Random(0))
            for place in places + (kinds["key"][1] if kind == "prefixed token" and is_one_line else []):
                yield kind, number, make, place


def leaks(kinds, passages, repeats=20):
    """Half are planted in plain text, and half in JSON. A secret has leaked if six characters in a row are left."""
    chance, planted, leaked = random.Random(0), Counter(), Counter()
    for kind, number, make, place in plantings(kinds):
        for repeat in range(repeats):
            secret, lines = make(chance), chance.choice(passages)
            at, line = chance.randint(0, len(lines)), place.format(secret, url=quote(secret, safe=""))
            text = "\n".join([*lines[:at], line, *lines[at:]])
            cleaned = clean(json.dumps({"output": text}) if repeat % 2 else text)
            private = re.sub(r"-----.*-----|Proc-Type.*", "", quote(secret, safe="") if "{url}" in place else secret)
            around = "\n".join([*lines, place])
            pieces = re.findall(r"(?=(\S{6}))", private)
            planted[kind] += 1
            leaked[kind, number, place] += any(piece in cleaned and piece not in around for piece in pieces)
    return planted, +leaked


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="*", default=[sysconfig.get_path("stdlib")])
    parser.add_argument("--held-out", action="store_true", help="plant the formats that the patterns weren't tuned on")
    parser.add_argument("--show", action="store_true", help="print each changed line and each kind of leak")
    options = parser.parse_args()
    total, changed, passages = changes(options.folders, options.show)
    planted, leaked = leaks(HELD_OUT if options.held_out else TUNING, passages)
    if options.show:
        for (kind, number, place), count in leaked.items():
            print(f"! {count} of {kind} format {number} left in {place!r}")
    for unit in ("files", "lines", "characters"):
        print(f"{unit} changed: {changed[unit]:,} of {total[unit]:,} ({changed[unit] / total[unit]:.3%})")
    for kind, count in planted.items():
        removed = count - sum(times for leak, times in leaked.items() if leak[0] == kind)
        print(f"{kind}s removed: {removed:,} of {count:,} ({removed / count:.1%})")


if __name__ == "__main__":
    main()
