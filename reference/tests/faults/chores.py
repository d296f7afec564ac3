"""What goes on round a busy bot: copies of its files, backups, pruning, and an operator's commands."""

import asyncio
import contextlib
import io
import json
import random
import shutil
import sqlite3
from contextlib import closing, suppress
from itertools import count

from faults.load import CHATS

from errandry import StorageError, cli


class Chores:
    """`tell` logs to the witness. Each backup replaces the last one by the same hand."""

    def __init__(self, path, name, tell):
        self.path, self.tell, self.random = path, tell, random.Random(name)
        self.names = (f"{name}/{number}" for number in count())
        self.backup = str(path.with_name(f"backup of {path.stem} by {name}"))

    def copy_the_files(self):
        for file in self.path.parent.glob(f"{self.path.name}*"):
            with suppress(FileNotFoundError):
                shutil.copy(file, self.path.with_name("a plain copy"))
        self.tell("copied")

    async def in_the_bot(self, bot):
        """For ever."""
        while True:
            await asyncio.sleep(self.random.uniform(0, 0.03))
            with suppress(StorageError):
                match self.random.choices(["copy", "copy in a thread", "prune", "backup"], [3, 3, 3, 1])[0]:
                    case "copy":
                        self.copy_the_files()
                    case "copy in a thread":
                        await asyncio.to_thread(self.copy_the_files)
                    case "prune":
                        self.tell("pruned", tasks=sum(await asyncio.gather(bot.prune(), bot.prune())))
                    case "backup":
                        self.tell("backing_up", to=self.backup)
                        await bot.backup(self.backup)
                        self.tell("backed_up", to=self.backup)

    def as_an_operator(self):
        """A few commands, which go on if the bot ends meanwhile."""
        for _ in range(self.random.randint(1, 4)):
            match self.random.choice(["sqlite", "stop", "cancel", "replay", "prune", "backup"]):
                case "sqlite":
                    with closing(sqlite3.connect(self.path)) as db:
                        db.execute("SELECT count(*) FROM runs").fetchall()
                case "stop":
                    self.tell("stopping", stop=(stop := next(self.names)), chat=(chat := self.random.choice(CHATS)))
                    if self.errandry("stop", chat):
                        self.tell("stopped", stop=stop)
                case "cancel":
                    for task in self.errandry("tasks", "--live", "--limit", "1") or ():
                        if ended := self.errandry("cancel", task["task_id"]):
                            self.tell("ended", id=ended["task_id"], status=ended["status"])
                case "replay":
                    for letter in self.errandry("inbox", "--failed", "--limit", "1") or ():
                        self.tell("replaying", id=letter["id"])
                        self.errandry("replay", letter["id"])
                case "prune":
                    self.tell("pruned", tasks=(self.errandry("prune") or {}).get("deleted_tasks", 0))
                case "backup":
                    self.tell("backing_up", to=self.backup)
                    assert self.errandry("backup", self.backup)
                    self.tell("backed_up", to=self.backup)

    def errandry(self, *arguments):
        """Its answer, or None if it was refused."""
        with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.redirect_stderr(io.StringIO()) as err:
            code = cli.main([*arguments, "--json", "--db", str(self.path)])
        self.tell("operated", command=arguments[0], error=err.getvalue())
        return None if code else json.loads(out.getvalue())
