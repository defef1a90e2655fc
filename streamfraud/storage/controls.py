"""What an operator changes while a node runs: its rules and thresholds, and the lists."""

import hashlib
import logging
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from streamfraud.config import Settings
from streamfraud.errors import CorruptError, FatalError, UserError
from streamfraud.host import host
from streamfraud.policy.policy import Lists, Policy
from streamfraud.storage.commands import RELOAD, Answer, Command, CommandTable
from streamfraud.storage.config_file import read_settings
from streamfraud.storage.lists import ListFolder
from streamfraud.storage.lists.following import ListFollower
from streamfraud.storage.manifest import read_manifest, stored_keys
from streamfraud.storage.rules import RuleSet, RuleStore, RuleVersion, block_rule, check_rule
from streamfraud.storage.workspace import Workspace

log = logging.getLogger(__name__)

REFUSED, DAMAGED_LIST = "config refused", "damaged list"
INVALID_RULE = "invalid rule"


class Controls:
    """A node's latest policy and lists. They are read without holding up the engine.

    The policy has the config's rules, the console's, and one for each block list.
    """

    def __init__(self, workspace: Workspace, secret: str) -> None:
        self._path = workspace.path
        self._folder = ListFolder(workspace.path, workspace.settings, secret)
        self._follower = ListFollower(self._folder)
        self.reloads, self.obstacles = Counter(applied=0, refused=0), dict[str, str]()
        self._rules, self._config = RuleStore(workspace.path), workspace.settings
        self._stored, self._blocked = list[RuleVersion](), list[str]()
        self._adopt(workspace.settings)

    @property
    def lists(self) -> Lists:
        """The lists, with every change that has been acknowledged."""
        if self._follower.is_overdue:
            self.try_to_follow(wait=True)
        return self._follower.lists

    def follow_lists(self) -> None:
        self._follower.follow()

    def stored_version(self) -> int:
        """Returns the version of the last stored change to a list, or 0 if it cannot be read."""
        with suppress(UserError, FatalError), self._folder.reading(patience_s=0) as database:
            return database.newest_version()
        return 0

    def policy_summary(self) -> dict[str, Any]:
        """Returns what the journal keeps of the policy. Rules may quote values, so are hashed."""
        playbook = msgspec.json.decode(self.playbook.text)
        playbook["rules"] = [rule.model_dump() for rule in self.playbook.settings.rules]
        for each in [*playbook["rules"], *playbook.get("segments", ())]:
            each["when"] = hashlib.sha256(each["when"].encode()).hexdigest()[:8]
        return dict(playbook)

    def try_to_follow(self, wait: bool) -> None:
        try:
            self._follower.follow(wait=wait)
            self.obstacles.pop(DAMAGED_LIST, None)
        except (UserError, FatalError) as error:
            self.obstacles[DAMAGED_LIST] = f"{error}. It stays as it was last read"

    def reload(self, config: Path) -> Answer:
        """Adopts the config's rules and thresholds, unless they are at fault."""
        try:
            wanted = read_manifest(self._path).continued(read_settings(config))
            self._adopt(settings := self._config.playing(wanted.playbook()))
        except (UserError, FatalError, OSError) as error:
            self.reloads["refused"] += 1
            self.obstacles[REFUSED] = message = (
                f"{error}. The rules and thresholds stay as they were"
            )
            log.error("reload refused", extra={"cause": str(error)})
            return Answer(False, message)
        manifest = read_manifest(self._path)
        manifest.settings = stored_keys(settings)
        manifest.write(self._path)
        self.reloads["applied"] += 1
        self.obstacles.pop(REFUSED, None)
        now, then = (
            each.model_dump(by_alias=True, exclude={"features": {"baseline"}})
            for each in (wanted, settings)
        )
        waiting = [name for name in now if now[name] != then[name]]
        log.info("reloaded", extra={"rules": len(settings.rules), "needs_restart": waiting})
        rest = f" The changes in {', '.join(waiting)} need a restart." * bool(waiting)
        count = len(self.playbook.names)
        message = f"{count} rule{'s' * (count != 1)} and the thresholds are in force.{rest}"
        faults = filter(None, [self.obstacles.get(INVALID_RULE)])
        return Answer(True, " ".join([message, *self._doubts(self.playbook), *faults]))

    def save_rule(self, command: Command, expect_in_time: Callable[[], None]) -> dict[str, Any]:
        """Stores and adopts a rule's next version, or raises. Returns the facts to journal."""
        rule = msgspec.msgpack.decode(command.payload, type=RuleVersion)
        try:
            if not self._rules.has(command.id):  # Else a kill came between this and the journal.
                self._check(rule)
                expect_in_time()
                self._rules.add(msgspec.structs.replace(rule, time=command.time), command.id)
        except (CorruptError, FatalError, OSError) as error:
            raise UserError(f"The rule was not kept, as {error}.") from None
        self._readopt()
        facts = {"rule": rule.name, "action": rule.action, "state": rule.state}
        return facts | {"revision": rule.version, "restores": rule.restores}

    def notice_list(self, name: str) -> None:
        """Adds the rule that enforces a block list, when the list is first written."""
        if (entity := self._folder.block_lists.get(name)) and entity not in self._blocked:
            self._readopt()

    def _check(self, rule: RuleVersion) -> None:
        versions = self._rules.versions(rule.name)
        if versions and rule.version == 1:
            raise UserError(f"Another rule is already called {rule.name!r}.")
        if rule.version != len(versions) + 1:
            raise UserError("Someone else has changed this rule meanwhile. Look at it again.")
        if rule.state == "off" and versions:
            return
        blocks = map(block_rule, self._config.fields.entities)
        check_rule(self._config, rule.keys(), [r.name for r in (*self._config.rules, *blocks)])
        if rule.name not in self.playbook.names:  # There is a limit on the number of rules.
            playbook = self.playbook.settings.playbook()
            self._config.playing(playbook | {"rules": [*playbook.get("rules", ()), rule.keys()]})

    def _readopt(self) -> None:
        try:
            self._adopt(self._config)
        except (UserError, FatalError) as error:  # Only the lists can be at fault.
            self.obstacles[DAMAGED_LIST] = f"{error}. The rules stay as they were"

    def _adopt(self, config: Settings) -> None:
        """Adopts a config with the console's rules. Those that do not fit it are left out."""
        problems = []
        try:
            self._stored = self._rules.latest()
        except (CorruptError, FatalError) as error:
            problems.append(f"The console's rules cannot be read: {error}.")
        with suppress(UserError, FatalError):  # Following the lists reports what is wrong.
            self._blocked = self._folder.blocked_entities()
        rules = RuleSet.of(config, self._stored, self._blocked)
        playbook = Policy(rules.settings)
        self._follower.follow(playbook.rules.lists)
        self.playbook, self._config = playbook, config
        problems += [f"The console's rule {n!r} is left out: {f}." for n, f in rules.faults.items()]
        self.obstacles.pop(INVALID_RULE, None)
        if problems:
            self.obstacles[INVALID_RULE] = " ".join(problems)
            log.error("rules are left out", extra={"cause": self.obstacles[INVALID_RULE]})
        for doubt in self._doubts(playbook):
            log.warning(doubt)

    def _doubts(self, playbook: Policy) -> list[str]:
        absent = [name for name in playbook.rules.lists if name in self._follower.absent]
        return [
            *(f"The list {name} does not exist yet, so it is empty." for name in absent),
            *(
                f"Only rules name the field {n!r}; is it spelt as in the records?"
                for n in sorted(playbook.rules.undeclared)
            ),
        ]


def ask_to_reload(workspace: Path, patience_s: float) -> str:
    """Has the workspace's daemon read its config again, and returns its answer."""
    read_manifest(workspace)
    table, deadline_s = CommandTable(workspace), host.clock.monotonic() + patience_s
    table.add(command := Command(RELOAD))
    while host.clock.monotonic() < deadline_s:
        host.clock.sleep(0.05)
        if answer := table.answer_to(command.id):
            if not answer.applied:
                raise UserError(answer.message)
            return answer.message
    table.withdraw(command.id)
    raise UserError(f"no daemon on {workspace} answered. One that starts reads the config anyway")
