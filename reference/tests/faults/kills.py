"""End a real process under mixed load, again and again and in every way, and audit what is left.

    cd reference/tests && python -m faults.kills --kills 1000

Each life is forked from this process, so it costs no imports. Its log comes here through a pipe. The seed
fixes the choices, but not how the threads interleave.
"""

import argparse
import asyncio
import faulthandler
import json
import logging
import os
import random
import shutil
import signal
import sqlite3
import sys
import tempfile
import time
import traceback
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from itertools import count
from pathlib import Path

from faults.audit import Audit, keep_what_is_deleted
from faults.chores import Chores
from faults.load import CONFIG, Load

from errandry import Closed
from errandry.runtime import upkeep

LIFE_SECONDS = 30  # a process that hangs ends itself with a traceback, which fails the run
RETENTION_SECONDS = 1
PRUNING = CONFIG.model_copy(update={"retention_days": RETENTION_SECONDS / 86_400})
ENDINGS = {
    "kill -9": signal.SIGKILL,
    "a signal with no handler": signal.SIGQUIT,
    "sys.exit in a handler": signal.SIGTERM,
    "Ctrl-C": signal.SIGINT,
    "every task cancelled": signal.SIGHUP,
    "an error in a sibling task": signal.SIGUSR1,
}
ORDERLY = ("Ctrl-C", "every task cancelled", "an error in a sibling task")  # these leave nothing to recover


class SiblingFailed(Exception):
    pass


async def live(path, seed, witness, commands, chores=False):
    load = Load(path, seed, witness, config=PRUNING if chores else CONFIG)
    load.tell("opening")
    async with load.bot as bot:
        load.tell("open")
        beside = asyncio.create_task(Chores(path, seed, load.tell).in_the_bot(bot) if chores else asyncio.sleep(0))
        await load.users(commands)
        if commands == 0:
            await bot.idle()
        load.tell("closing")
        beside.cancel()
    load.tell("closed")


async def host(life):
    """It can be ended in each of the `ENDINGS`."""
    loop, failure = asyncio.get_running_loop(), asyncio.Event()

    async def sibling():
        await failure.wait()
        raise SiblingFailed

    loop.add_signal_handler(signal.SIGHUP, lambda: [task.cancel() for task in asyncio.all_tasks()])
    loop.add_signal_handler(signal.SIGUSR1, failure.set)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    for first in asyncio.as_completed([life, sibling()]):
        return await first
    return None


def forked(work):
    if pid := os.fork():
        return pid
    try:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.signal(signal.SIGQUIT, signal.SIG_DFL)
        faulthandler.dump_traceback_later(LIFE_SECONDS, exit=True)
        with suppress(SystemExit, KeyboardInterrupt, asyncio.CancelledError, SiblingFailed, Closed):
            work()
        os._exit(0)
    except Exception:
        traceback.print_exc()
        os._exit(1)
    finally:
        os._exit(0)  # the signal came as it was leaving


class Life:
    """A forked bot, whose log is appended to `log`. It may signal itself the instant that it has logged a record."""

    def __init__(self, path, seed, log, commands, ending="kill -9", last_record=None, chores=False):
        (reader, writer), (bot_is_open, says_it_is_open) = os.pipe(), os.pipe()
        self.log, self.signal, self.phase, self.operator = log, ENDINGS[ending], None, None
        self.signals_itself, numbers = last_record is not None, count(1)

        def write(record):
            os.write(writer, f"{json.dumps(record)}\n".encode())  # a short write to a pipe is atomic

        def witness(record):
            write(record)
            if record["what"] == "open":
                os.write(says_it_is_open, b"!")
            if next(numbers) == last_record:
                write({"what": "signalled"})
                os.kill(os.getpid(), self.signal)

        def operate():
            if os.read(bot_is_open, 1):  # before that, a command would take the file from it
                Chores(path, f"{seed} operator", lambda what, **facts: write({"what": what, **facts})).as_an_operator()

        self.pid = forked(lambda: asyncio.run(host(live(path, seed, witness, commands, chores))))
        os.close(says_it_is_open)
        if chores:
            self.operator = forked(operate)
        os.close(bot_is_open)
        os.close(writer)
        self.pipe = os.fdopen(reader)
        self.follow(until="opening")

    def follow(self, *, until=None, records=None):
        for seen, line in enumerate(self.pipe, 1):
            self.log.append(record := json.loads(line))
            if record["what"] in ("opening", "open", "closing", "closed"):
                self.phase = record["what"]
            if (until and record["what"] in (until, "signalled")) or seen == records:
                return

    def time_to_open(self):
        began = time.monotonic()
        self.follow(until="open")
        return time.monotonic() - began

    def end(self, *, signalled=True, operator_too=False):
        """Returns the phase that it was in, and the seconds that it took to exit."""
        phase, began = self.phase, time.monotonic()
        if signalled and not self.signals_itself:
            os.kill(self.pid, self.signal)
        if operator_too and self.operator:
            os.kill(self.operator, signal.SIGKILL)
        with ThreadPoolExecutor(1) as reader:
            reader.submit(self.follow)  # or a full pipe would stop it
            code, seconds = exit_code(self.pid), time.monotonic() - began
        self.pipe.close()
        assert code in (0, -self.signal), f"the bot exited with {code} while {self.phase}, at {self.signal!r}"
        assert not self.operator or exit_code(self.operator) in (0, -signal.SIGKILL), "the operator failed"
        return self.phase if code else phase, seconds


def exit_code(pid):
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def started_runs(path):
    with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as db:
        return db.execute("SELECT id FROM runs WHERE ended_at IS NULL AND state != 'queued'").fetchall()


def torture(path, kills, seed, opening_seconds, only=None):
    """Returns the audit, counts of how and when the lives ended, and the longest that one took to exit."""
    chance, log, counts, lives, longest, chores = random.Random(seed), [], Counter(), count(), 0, False
    while counts["kills"] < kills:
        # An acknowledgement that comes too early is ahead of the disk only briefly, so some kills aim right at one.
        aim = chance.choices(["opening", "load", "record", "closing"], [2, 4, 3, 1])[0] if log else "opening"
        ending = only or chance.choices(list(ENDINGS), [8, 1, 3, 2, 2, 2])[0]
        records = chance.randrange(3, 300)
        commands, last_record = 3 if aim == "closing" else None, records if aim == "record" else None
        life = Life(path, f"{seed}.{next(lives)}", log, commands, ending, last_record, chores)
        if aim == "opening":
            time.sleep(chance.uniform(0, opening_seconds))
        else:
            opening_seconds = life.time_to_open()
            life.follow(until="closing", records=records if aim == "load" else None)
            time.sleep(0 if aim == "record" else chance.uniform(0, 0.03 if aim == "closing" else 0.003))
        phase, seconds = life.end(operator_too=chance.random() < 0.3)
        if phase != "closed":
            counts.update(["kills", f"kills while {phase}", ending])
            longest = max(longest, seconds)
        if aim != "opening" and ending in ORDERLY:
            assert not started_runs(path), f"{ending} left runs to recover"
        if aim != "opening" and not chores:  # the file exists by now
            keep_what_is_deleted(path)
            chores = True
    Life(path, f"{seed}.last", log, 0).end(signalled=False)
    audit = Audit(path, log, RETENTION_SECONDS).check()
    assert all(Path(done["to"]).exists() for done in audit.log["backed_up"]), "a backup is missing"
    for backup in path.parent.glob(f"backup of {path.stem} by *"):
        if not backup.name.endswith((".partial", ".partial-journal")):
            restore(backup, log)
            counts["backups restored"] += 1
        backup.unlink()
    return audit, counts, longest


def restore(backup, log):
    """It must hold all that was acknowledged before it was begun, and a bot must come to rest on it."""
    mine = [(at, record["what"]) for at, record in enumerate(log) if record.get("to") == str(backup)]
    done = max((at for at, what in mine if what == "backed_up"), default=None)
    begun = max(at for at, what in mine if what == "backing_up" and at < done) if done else mine[0][0]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(shutil.copy(backup, Path(folder, "bot.db")))
        asyncio.run(live(path, backup.name, lambda record: None, 0))
        Audit(path, log[:begun], RETENTION_SECONDS).check_a_restored_copy()


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--kills", type=int, default=1000)
    parser.add_argument("--per-database", type=int, default=50, help="the first is aimed at the file's creation")
    parser.add_argument("--only", choices=ENDINGS, help="one ending instead of all")
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    logging.getLogger("errandry").setLevel(logging.ERROR)  # the load fails on purpose
    upkeep.REQUEST_POLL_SECONDS = 0.01  # a life is shorter than the usual wait for an operator's request
    folder, totals = Path(tempfile.mkdtemp(prefix="errandry-kills-")), Counter()
    asyncio.run(live(folder / "warm.db", "warm", lambda record: None, 10))  # builds what is built on first use
    Chores(folder / "warm.db", "warm", lambda what, **facts: None).errandry("tasks")
    timed = Life(folder / "timed.db", "timed", [], 0)
    creating_seconds = timed.time_to_open()
    timed.end(signalled=False)
    for done in range(0, arguments.kills, arguments.per_database):
        path = folder / f"{done}.db"
        try:
            kills = min(arguments.per_database, arguments.kills - done)
            audit, counts, longest = torture(path, kills, f"{arguments.seed}.{done}", creating_seconds, arguments.only)
        except AssertionError as broken:
            broken.add_note(f"The database is kept: {path}")
            raise
        totals.update(counts)
        logged = "accepted", "started", "delivered", "stopped", "replaying", "copied", "operated"
        totals.update({what: len(audit.log[what]) for what in logged})
        totals["tasks pruned"] += sum(pruned["tasks"] for pruned in audit.log["pruned"])
        totals["runs lost"] += sum(run["state"] == "lost" for run in audit.runs.values())
        totals["journal entries"] += len(audit.journal)
        totals["longest exit, ms"] = max(totals["longest exit, ms"], round(longest * 1000))
        print(json.dumps(totals), flush=True)
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
