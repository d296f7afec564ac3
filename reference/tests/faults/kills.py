"""`kill -9` a real process under mixed load, again and again, and audit what is left.

    cd reference/tests && python -m faults.kills --kills 1000

Each life is forked from this process, so it costs no imports. Its log comes here through a pipe. The seed
fixes the choices, but not how the threads interleave.
"""

import argparse
import asyncio
import json
import logging
import os
import random
import shutil
import signal
import tempfile
import time
import traceback
from collections import Counter
from itertools import count
from pathlib import Path

from faults.audit import Audit
from faults.load import Load

LIFE_SECONDS = 100  # a life that hangs is ended by its own alarm, which fails the run


async def live(path, seed, witness, commands):
    load = Load(path, seed, witness)
    load.tell("opening")
    async with load.bot:
        load.tell("open")
        await load.users(commands)
        if commands == 0:
            await load.bot.idle()
        load.tell("closing")
    load.tell("closed")


class Life:
    """A forked bot, whose log is appended to `log`. It may kill itself the instant that it has logged a record."""

    def __init__(self, path, seed, log, commands, last_record=None):
        reader, writer = os.pipe()
        self.log, self.phase, numbers = log, None, count(1)

        def witness(record):
            os.write(writer, f"{json.dumps(record)}\n".encode())  # a short write to a pipe is atomic
            if next(numbers) == last_record:
                os.kill(os.getpid(), signal.SIGKILL)

        self.pid = os.fork()
        if self.pid == 0:
            try:
                os.close(reader)
                signal.alarm(LIFE_SECONDS)
                asyncio.run(live(path, seed, witness, commands))
                os._exit(0)
            finally:
                traceback.print_exc()
                os._exit(1)
        os.close(writer)
        self.pipe = os.fdopen(reader)
        self.follow(until="opening")

    def follow(self, *, until=None, records=None):
        for seen, line in enumerate(self.pipe, 1):
            self.log.append(record := json.loads(line))
            if record["what"] in ("opening", "open", "closing", "closed"):
                self.phase = record["what"]
            if record["what"] == until or seen == records:
                return

    def time_to_open(self):
        began = time.monotonic()
        self.follow(until="open")
        return time.monotonic() - began

    def end(self, *, kill):
        """Returns whether it died of our signal."""
        if kill:
            os.kill(self.pid, signal.SIGKILL)
        self.follow()
        self.pipe.close()
        code = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
        assert code == 0 or (kill and code == -signal.SIGKILL), f"the bot exited with {code} while {self.phase}"
        return code != 0


def torture(path, kills, seed, opening_seconds):
    """Returns the audit, and how many kills fell in each phase of a life."""
    chance, log, phases, lives = random.Random(seed), [], Counter(), count()
    while phases.total() < kills:
        # An acknowledgement that comes too early is ahead of the disk only briefly, so some kills aim right at one.
        aim = chance.choices(["opening", "load", "record", "closing"], [3, 3, 3, 1])[0] if log else "opening"
        records = chance.randrange(3, 200)
        commands = 3 if aim == "closing" else None
        life = Life(path, f"{seed}.{next(lives)}", log, commands, records if aim == "record" else None)
        if aim == "opening":
            time.sleep(chance.uniform(0, opening_seconds))
        else:
            opening_seconds = life.time_to_open()
            life.follow(until="closing", records=records if aim == "load" else None)
            time.sleep(chance.uniform(0, 0.03 if aim == "closing" else 0.003))
        if life.end(kill=True) and life.phase != "closed":
            phases[life.phase] += 1
    Life(path, f"{seed}.last", log, 0).end(kill=False)
    return Audit(path, log).check(), phases


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--kills", type=int, default=1000)
    parser.add_argument("--per-database", type=int, default=100, help="the first is aimed at the file's creation")
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    logging.getLogger("errandry").setLevel(logging.ERROR)  # the load fails on purpose
    folder, totals = Path(tempfile.mkdtemp(prefix="errandry-kills-")), Counter()
    asyncio.run(live(folder / "warm.db", "warm", lambda record: None, 10))  # builds what is built on first use
    timed = Life(folder / "timed.db", "timed", [], 0)
    creating_seconds = timed.time_to_open()
    timed.end(kill=False)
    for done in range(0, arguments.kills, arguments.per_database):
        path = folder / f"{done}.db"
        try:
            kills = min(arguments.per_database, arguments.kills - done)
            audit, phases = torture(path, kills, f"{arguments.seed}.{done}", creating_seconds)
        except AssertionError as broken:
            broken.add_note(f"The database is kept: {path}")
            raise
        totals.update({"kills": phases.total()} | {f"kills while {phase}": n for phase, n in phases.items()})
        totals.update({what: len(audit.log[what]) for what in ("accepted", "started", "delivered", "stopped")})
        totals["runs lost"] += sum(run["state"] == "lost" for run in audit.runs.values())
        totals["journal entries"] += len(audit.journal)
        print(json.dumps(totals), flush=True)
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
