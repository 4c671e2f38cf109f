"""An output folder that knows what is in it, so that a rerun resumes and nothing is lost."""

import filecmp
import hashlib
import itertools
import logging
import shutil
import tempfile
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

from filelock import FileLock, Timeout
from pydantic import BaseModel, Field, ValidationError
from pydantic_core import from_json, to_json, to_jsonable_python

from wsi_core import InputError, atomic_write

_log = logging.getLogger(__name__)
STATE = ".wsi"
SET_ASIDE = "set-aside"
CACHE = "cache"
"""Stages whose names start so depend on no setting but their own inputs, and outlive a change."""
HEATMAPS = "heatmaps"
MASKS = "label-masks"
_RESULT_NAMES = (
    *("*.h5", "*.geojson", "config.json", "report.html"),
    *("slides.csv", "patients.csv", "objects.csv", "predictions.csv", "splits.csv"),
)
# Shards that start together each hold the folder for a moment.
_SHARD_START_S = 60
_HASHED_INPUT_BYTES = 4 * 2**20


class Result(BaseModel):
    """What the work on one item returns. It is small: large results go into files."""

    status: Literal["ok", "no-tissue", "failed"] = "ok"
    message: str = ""
    values: dict[str, Any] = {}
    timing: dict[str, float] = Field(default={}, exclude=True)
    """Of this run alone. It is not stored, so that the files do not depend on it."""


class _Stamp(BaseModel):
    size: int
    modified_ns: int
    sha256: str

    @classmethod
    def of(cls, path: Path) -> Self:
        stat = path.stat()
        return cls(size=stat.st_size, modified_ns=stat.st_mtime_ns, sha256=_sha256(path))

    def matches(self, path: Path) -> bool:
        if not path.is_file() or (stat := path.stat()).st_size != self.size:
            return False
        return stat.st_mtime_ns == self.modified_ns or _sha256(path) == self.sha256


class _Record(BaseModel):
    fingerprint: str = ""
    result: Result = Result(status="failed")
    files: dict[str, _Stamp] = {}
    shelved: dict[str, str] = {}
    """Where files are while they are set aside."""
    origin: str = ""
    version: str = ""


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def fingerprint(*inputs: object) -> str:
    """Changes when any input does. A path stands for its content; a large file, for its date."""

    def describe(value: object) -> object:
        if not isinstance(value, Path):
            return value
        try:
            if value.is_dir():
                return [describe(file) for file in sorted(value.rglob("*")) if file.is_file()]
            stat = value.stat()
            is_small = stat.st_size <= _HASHED_INPUT_BYTES
            return _sha256(value) if is_small else (stat.st_size, stat.st_mtime_ns)
        except OSError:
            return None

    return hashlib.sha256(to_json([describe(value) for value in inputs])).hexdigest()


@dataclass(frozen=True)
class Shard:
    """One of `count` runs that share a folder and its items. `index` counts from 0."""

    index: int
    count: int


class RunFolder:
    """Holds the results of one command with one set of settings. Use it in a `with` block.

    Only files that a run wrote, and that nobody has changed since, are ever replaced. Any other
    file in the way is moved into `set-aside/`. But a changed file for which `is_users` is true
    stays where it is, and stands for the result that would have taken its place.
    """

    def __init__(
        self,
        path: str | Path,
        command: str,
        settings: Mapping[str, Any],
        *,
        overwrite: bool = False,
        shard: Shard | None = None,
        is_users: Callable[[Path], bool] = lambda _: False,
    ) -> None:
        self.path, self._is_users = Path(path), is_users
        self._state = self.path / STATE
        self._settings = to_jsonable_python({"command": command, **settings})
        self._overwrite = overwrite
        self.shard, own = shard, f"shard-{shard.index}-{shard.count}" if shard else ""
        self._lock, self._staging = FileLock(self._state / "lock"), self._state / "staging" / own
        self._shard_lock = FileLock(self._state / f"{own}.lock") if shard else None
        self.set_aside: list[Path] = []
        """Where files that were in the way have gone."""

    def __enter__(self) -> Self:
        if not self._state.is_dir():
            for found in (file for name in _RESULT_NAMES for file in self.path.glob(name)):
                cause = f"it holds {found.name}, which results could be mixed up with"
                raise InputError(self.path, cause, "Choose a new folder with -o.")
        try:
            self._state.mkdir(parents=True, exist_ok=True)
            self._lock.acquire(timeout=_SHARD_START_S if self.shard else 0)
        except Timeout:
            _log.warning("Waiting for another run to finish writing to %s", self.path)
            self._lock.acquire()
        except OSError as error:
            cause = f"it cannot be written to ({error.strerror})"
            raise InputError(self.path, cause, "Choose another folder with -o.") from error
        try:
            if not self.shard:
                self._wait_for_shards()
            self._adopt_settings()
            if self._shard_lock:
                self._shard_lock.acquire()
                self._lock.release()
        except BaseException:
            self._lock.release()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        for path in self.set_aside:
            _log.warning("A file that this run would have replaced is kept as %s", path)
        shutil.rmtree(self._staging, ignore_errors=True)
        (self._shard_lock or self._lock).release()

    def _wait_for_shards(self) -> None:
        for lock in map(FileLock, self._state.glob("shard-*.lock")):
            try:
                lock.acquire(timeout=0)
            except Timeout:
                _log.warning("Waiting for a shard to finish writing to %s", self.path)
                lock.acquire()
            lock.release()

    def turn(self) -> FileLock:
        """A lock that shards hold for work that they do not divide."""
        return FileLock(self._state / "turn.lock")

    def _adopt_settings(self) -> None:
        earlier = _stored_settings(self.path)
        changed = [k for k in self._settings | earlier if earlier.get(k) != self._settings.get(k)]
        if changed:
            self._wait_for_shards()
            records = {
                path: _read(path)
                for path in self._state.glob("records/*/*.json")
                if not path.parent.name.startswith(CACHE)
            }
            # A run whose items all failed has nothing to protect, whatever its summary says.
            items = [record for path, record in records.items() if path.parent.name != "summary"]
            has_results = any(record.result.status == "ok" for record in items or records.values())
            if has_results and earlier.get("command") != self._settings["command"]:
                # Not even with --overwrite: these results may be this very run's input.
                cause = f"it holds the results of {earlier.get('command')}"
                raise InputError(self.path, cause, "Choose another folder with -o.")
            if has_results and not self._overwrite:
                name = changed[0]
                raise InputError(
                    self.path,
                    f"it holds results made with {name} = {earlier.get(name)}, "
                    f"not {self._settings.get(name)}",
                    "Choose another folder with -o, or add --overwrite to replace them.",
                )
            self._delete(records)
            atomic_write(self._state / "settings.json", to_json(self._settings, indent=2))

    def finished(self, stage: str, key: str, inputs: str) -> Result | None:
        """The item's result, if it is whole and was made from the same inputs."""
        path = self._record_path(stage, key)
        record = _read(path)
        if record.fingerprint != inputs or record.result.status == "failed":
            return None
        places = {name: self.path / record.shelved.get(name, name) for name in record.files}
        edited = self._edited(record.files)
        if not all(
            name in edited or own.matches(places[name]) for name, own in record.files.items()
        ):
            return None
        if record.shelved:
            for name in record.shelved.keys() - edited:
                self._make_room(name, None)
                places[name].rename(self.path / name)
            atomic_write(path, record.model_copy(update={"shelved": {}}).model_dump_json())
        return record.result

    def new_staging(self) -> Path:
        """An empty private folder, laid out like this one, for an item's files."""
        return Path(tempfile.mkdtemp(dir=self.staging_root()))

    def staging_root(self) -> Path:
        self._staging.mkdir(parents=True, exist_ok=True)
        return self._staging.resolve()

    def commit(
        self,
        stage: str,
        key: str,
        inputs: str,
        result: Result,
        staging: Path,
        *,
        origin: str = "",
        version: str = "",
    ) -> None:
        """Move an item's files into place, and then record it as done.

        `origin` is the file that it was made from, and `version` the weights that made it.
        """
        record_path = self._record_path(stage, key)
        earlier = _read(record_path)
        if result.status == "failed" and earlier.result.status != "failed":
            # The slide may only be on a disk that is not mounted today.
            self._shelve(record_path)
        else:
            # Another slide of the same name may not cost the first one its result.
            is_namesake = earlier.origin not in ("", origin) and _is_another(earlier.origin, origin)
            ours = {} if is_namesake else earlier.files
            made = (
                [] if result.status == "failed" else [p for p in staging.rglob("*") if p.is_file()]
            )
            files = {path.relative_to(staging).as_posix(): _Stamp.of(path) for path in made}
            edited = set() if is_namesake else self._edited(files | earlier.files)
            for name in earlier.files.keys() - files.keys() - edited:
                self._make_room(name, ours.get(name))
            for name, stamp in files.items():
                if name in edited:
                    continue
                if not stamp.matches(self.path / name):
                    self._make_room(name, ours.get(name))
                (self.path / name).parent.mkdir(parents=True, exist_ok=True)
                (staging / name).replace(self.path / name)
            record = _Record(
                fingerprint=inputs, result=result, files=files, origin=origin, version=version
            )
            atomic_write(record_path, record.model_dump_json())
        shutil.rmtree(staging)

    def discard(self, stage: str, keys: Iterable[str]) -> None:
        """Delete these results, once a later stage has taken what it needs from them."""
        self._delete(self._record_path(stage, key) for key in keys)

    def _delete(self, record_paths: Iterable[Path]) -> None:
        for path in record_paths:
            files = _read(path).files
            for name in files.keys() - self._edited(files):
                self._make_room(name, files[name])
            path.unlink()

    def others(self, stage: str, keys: Container[str], version: str) -> list[str]:
        """Items of earlier runs whose files stay. Those that other weights made are set aside."""
        staying = []
        for path in sorted((self._state / "records" / stage).glob("*.json")):
            if path.stem not in keys and (record := _read(path)).files and not record.shelved:
                if record.version != version:
                    self._shelve(path)
                elif any(not name.startswith(STATE) for name in record.files):
                    staying.append(path.stem)
        return staying

    @contextmanager
    def summary(self) -> Iterator[Path]:
        """Yield a folder for the files that describe the whole run, which every run rewrites."""
        staging = self.new_staging()
        yield staging
        self.commit("summary", "run", "", Result(), staging)

    def is_edited(self, stage: str, key: str, name: str) -> bool:
        """Whether the user has changed this file of an item."""
        return name in self._edited(_read(self._record_path(stage, key)).files)

    def _edited(self, files: Mapping[str, _Stamp]) -> set[str]:
        present = {name: stamp for name, stamp in files.items() if (self.path / name).is_file()}
        return {
            name
            for name, stamp in present.items()
            if not stamp.matches(self.path / name) and self._is_users(self.path / name)
        }

    def _record_path(self, stage: str, key: str) -> Path:
        return self._state / "records" / stage / f"{key}.json"

    def _shelve(self, record_path: Path) -> None:
        """Take an item's files out of the results, until its inputs are as they were."""
        record = _read(record_path)
        for name in record.files.keys() - self._edited(record.files):
            if not name.startswith(STATE) and (place := self._make_room(name, None)):
                record.shelved[name] = place.relative_to(self.path).as_posix()
        atomic_write(record_path, record.model_dump_json())

    def _make_room(self, name: str, ours: _Stamp | None) -> Path | None:
        """Delete the file if it is ours, or else set it aside and say where."""
        path = self.path / name
        if not path.exists() or not path.parent.resolve().is_relative_to(self.path.resolve()):
            return None
        if name.startswith(STATE) or (ours and ours.matches(path)):
            path.unlink()
            return None
        places = (self.path / SET_ASIDE / str(number) / name for number in itertools.count(1))
        place = next(place for place in places if not place.exists())
        place.parent.mkdir(parents=True, exist_ok=True)
        path.rename(place)
        self.set_aside.append(place)
        return place


def _is_another(earlier: str, origin: str) -> bool:
    """A file that has moved, or a copy of it, is the same one."""
    if not Path(earlier).exists():
        return False
    return not (Path(origin).is_file() and filecmp.cmp(earlier, origin))


def _stored_settings(folder: Path) -> dict[str, Any]:
    path = folder / STATE / "settings.json"
    return from_json(path.read_bytes()) if path.is_file() else {}


def _read(path: Path) -> _Record:
    try:
        return _Record.model_validate_json(path.read_bytes())
    except (FileNotFoundError, ValidationError):
        return _Record()
